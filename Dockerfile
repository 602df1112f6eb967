ARG BASE=python:3.12-slim

FROM ${BASE} AS build
# EXTRAS="" leaves out what `ensemble`, `serve` and `--epsilon` need.
# To build offline, put wheels in .cache/wheels and set PIP_NO_INDEX=1.
ARG EXTRAS="[onnx,privacy,serve]"
ARG PIP_NO_INDEX=0
COPY . /src
RUN python3 -m venv /opt/peerfuse \
 && /opt/peerfuse/bin/pip install --no-cache-dir --no-compile --find-links /src/.cache/wheels "/src${EXTRAS}" \
 && find /opt/peerfuse -type d -name tests -prune -exec rm -rf {} + \
 && /opt/peerfuse/bin/python -c "import peerfuse.agents.runtime.process, peerfuse.launcher.cli.main, sklearn.ensemble"

FROM ${BASE}
COPY --from=build /opt/peerfuse /opt/peerfuse
RUN useradd --uid 10001 --no-create-home peerfuse && install -d -m 1777 /state
ENV PATH=/opt/peerfuse/bin:$PATH PEERFUSE_HEALTH_FILE=/tmp/alive PEERFUSE_READY_FILE=/tmp/ready MPLCONFIGDIR=/tmp/matplotlib
USER 10001
EXPOSE 7400
# Healthy means in a quorum: the agent touches the file every 2 s while it is.
HEALTHCHECK --interval=5s --start-period=120s CMD test -n "$(find /tmp/ready -newermt -10seconds)"
ENTRYPOINT ["peerfuse"]
