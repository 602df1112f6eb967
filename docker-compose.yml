# Five agents on DIABETES, each seeing only its own model and secret key.
#
#   docker compose up -d
#   docker compose run --rm ask
x-image: &image
  image: ${PEERFUSE_IMAGE:-peerfuse:latest}
  pull_policy: never

x-agent: &agent
  <<: *image
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  depends_on:
    setup:
      condition: service_completed_successfully

services:
  # Stands in for five organisations: trains their models and makes their keys once, and exits.
  setup:
    <<: *image
    build:
      context: .
      args:
        BASE: ${PEERFUSE_BASE:-python:3.12-slim}
        PIP_NO_INDEX: ${PIP_NO_INDEX:-0}
    user: root # new volumes are root's; `deploy` hands the files to the agents' user
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        test -e /out/asker/rows.csv && exit
        peerfuse demo --sites 5 -o /tmp/demo
        peerfuse deploy /tmp/demo/swarm.toml -o /out >/dev/null
        cp /tmp/demo/rows.csv /out/asker
    volumes:
      - swarm:/out/shared
      - asker:/out/asker
      - site0:/out/sites/site0
      - site1:/out/sites/site1
      - site2:/out/sites/site2
      - site3:/out/sites/site3
      - site4:/out/sites/site4

  site0:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site0, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site0:/site:ro"]

  site1:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site1, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site1:/site:ro"]

  site2:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site2, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site2:/site:ro"]

  site3:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site3, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site3:/site:ro"]

  site4:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site4, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site4:/site:ro"]

  ask:
    <<: *image
    profiles: [ask]
    environment:
      PEERFUSE_KEY_FILE: /asker/asker.key
    command: [predict, /swarm/swarm.toml, /asker/rows.csv]
    healthcheck:
      disable: true
    volumes: ["swarm:/swarm:ro", "asker:/asker:ro"]

networks:
  default:
    internal: true

volumes:
  swarm:
  asker:
  site0:
  site1:
  site2:
  site3:
  site4:
