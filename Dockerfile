ARG BASE=python:3.12-slim

# The libraries get a layer that depends only on this list, so a change to the source doesn't install them again.
FROM ${BASE} AS needs
# `peerfuse deploy` says which extras a deployment needs. EXTRAS="" leaves out all.
ARG EXTRAS="[onnx,privacy,serve]"
COPY pyproject.toml /
# An extra may name others, as "peerfuse[encoders,torch]" does.
RUN python3 -c 'import re, sys, tomllib; \
project = tomllib.load(open("/pyproject.toml", "rb"))["project"]; \
named = lambda text: [need for name in re.findall(r"[\w-]+", text) for need in project["optional-dependencies"][name]]; \
expand = lambda need: sum(map(expand, named(need[8:])), []) if need.startswith("peerfuse") else [need]; \
print(*sorted({*project["dependencies"], *expand("peerfuse" + sys.argv[1])}), sep="\n")' "${EXTRAS}" >/needs.txt

FROM ${BASE} AS libraries
# To build offline, put wheels in .cache/wheels and set PIP_NO_INDEX=1.
ARG PIP_NO_INDEX=0
ENV PIP_NO_INDEX=${PIP_NO_INDEX} PIP_FIND_LINKS=/wheels PIP_NO_CACHE_DIR=1
COPY LICENSE .cache/wheel[s] /wheels/
COPY --from=needs /needs.txt /
# Containers can't write bytecode, so the import at the end compiles what an agent starts with, and no more.
RUN python3 -m venv /opt/peerfuse \
 && /opt/peerfuse/bin/pip install --no-compile -r /needs.txt \
 && find /opt/peerfuse/lib -type d -name tests -prune -exec rm -rf {} + \
 && find /opt/peerfuse/lib -type f -regex '.*\.\(h\|hpp\|cc\|cpp\|pyx\|pyi\|a\)' -delete \
 && /opt/peerfuse/bin/python -c "import networkx, pandas, pydantic.main, scipy.stats, sklearn.ensemble, typer, zmq"

FROM libraries AS package
COPY . /src
RUN /opt/peerfuse/bin/pip install --no-deps --root /package /src

FROM ${BASE}
RUN useradd --uid 10001 --no-create-home peerfuse && install -d -m 1777 /state
COPY --from=libraries /opt/peerfuse /opt/peerfuse
COPY --from=package /package/opt /opt
ENV PATH=/opt/peerfuse/bin:$PATH PEERFUSE_HEALTH_FILE=/tmp/alive PEERFUSE_READY_FILE=/tmp/ready MPLCONFIGDIR=/tmp/matplotlib
USER 10001
EXPOSE 7400
# Healthy means in a quorum: the agent touches the file every 2 s while it is.
HEALTHCHECK --interval=5s --start-period=120s CMD test -n "$(find /tmp/ready -newermt -10seconds)"
ENTRYPOINT ["peerfuse"]
