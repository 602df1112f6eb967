# Five agents on DIABETES, each seeing only its own model and secret key.
#
#   docker compose up -d                              # returns when the agents are in a quorum
#   docker compose run --rm ask
#   docker compose exec gateway cat /gateway/token    # for http://localhost:8080
#
#   PEERFUSE_ALLOW_FAULTS=1 docker compose up -d      # to kill, pause and cut off its containers, with
#   peerfuse chaos --compose docker-compose.yml
x-image: &image
  image: ${PEERFUSE_IMAGE:-peerfuse:latest}
  pull_policy: never

x-agent: &agent
  <<: *image
  environment:
    PEERFUSE_ALLOW_FAULTS: ${PEERFUSE_ALLOW_FAULTS:-0}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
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
        EXTRAS: ${PEERFUSE_EXTRAS:-[serve]}
        PIP_NO_INDEX: ${PIP_NO_INDEX:-0}
    user: root # new volumes are root's; `deploy` hands the files to the agents' user
    network_mode: none
    entrypoint: [sh, -ec]
    command:
      - |
        test -e /out/asker/rows.csv && test -e /out/gateway/token && exit
        find /out -type f -delete
        peerfuse demo --sites 5 -o /tmp/demo
        peerfuse deploy /tmp/demo/swarm.toml -o /out --gateway >/dev/null
        cp /tmp/demo/rows.csv /out/asker
    volumes:
      - swarm:/out/shared
      - asker:/out/asker
      - gateway:/out/gateway
      - site0:/out/sites/site0
      - site1:/out/sites/site1
      - site2:/out/sites/site2
      - site3:/out/sites/site3
      - site4:/out/sites/site4

  site0:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site0, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site0:/site:ro", "site0-state:/state"]

  site1:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site1, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site1:/site:ro", "site1-state:/state"]

  site2:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site2, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site2:/site:ro", "site2-state:/state"]

  site3:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site3, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site3:/site:ro", "site3-state:/state"]

  site4:
    <<: *agent
    command: [agent, /swarm/swarm.toml, --name, site4, --site, /site/site.toml]
    volumes: ["swarm:/swarm:ro", "site4:/site:ro", "site4-state:/state"]

  gateway:
    <<: *agent
    command: [serve, /swarm/swarm.toml, --key, /gateway/secret.key, --token-file, /gateway/token, --host, 0.0.0.0]
    volumes: ["swarm:/swarm:ro", "gateway:/gateway:ro"]
    networks: [default, front]
    ports: ["127.0.0.1:${PEERFUSE_PORT:-8080}:8080"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/ready')"]
    depends_on:
      site0: {condition: service_healthy}
      site1: {condition: service_healthy}
      site2: {condition: service_healthy}
      site3: {condition: service_healthy}
      site4: {condition: service_healthy}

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
  front: # a port can't be published from an internal network

volumes:
  swarm:
  asker:
  gateway:
  site0:
  site1:
  site2:
  site3:
  site4:
  site0-state:
  site1-state:
  site2-state:
  site3-state:
  site4-state:
