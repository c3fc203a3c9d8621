# Any image with Python 3.11 or later, its venv module and glibc will do.
ARG BASE=docker.io/library/python:3.11-slim-bookworm

FROM ${BASE} AS build
WORKDIR /src
RUN python3 -m venv /opt/tools && python3 -m venv --without-pip /opt/pumice
COPY requirements/build.txt requirements/runtime.txt requirements/
# Wheels only, so that neither architecture needs a compiler.
RUN /opt/tools/bin/pip install --no-cache-dir --require-hashes --only-binary :all: --no-compile \
      -r requirements/build.txt \
 && /opt/tools/bin/pip --python /opt/pumice/bin/python install --no-cache-dir --require-hashes \
      --only-binary :all: --no-compile -r requirements/runtime.txt
# A third of the whole: the Kubernetes client's asyncio twin, which nothing here imports.
RUN rm -r /opt/pumice/lib/python3*/site-packages/kubernetes/aio
COPY . .
RUN /opt/tools/bin/hatchling build -t wheel \
 && /opt/tools/bin/pip --python /opt/pumice/bin/python install --no-cache-dir --no-deps --no-index \
      dist/*.whl

FROM ${BASE}
COPY --from=build /opt/pumice /opt/pumice
ENV PATH=/opt/pumice/bin:/usr/local/bin:/usr/bin:/bin
# The root is read-only when it runs, so compile now. Importing compiles just what is used, the
# standard library included, which the official image ships without bytecode.
RUN env -u PYTHONDONTWRITEBYTECODE \
      python -c "import ctl.cli, ctl.screen, ctl.status.client, agent.daemon.process, ctl.cleanup, ctl.uninstall, ctl.stranded, \
        ctl.doctor.gather, ctl.doctor.render, ctl.status.output, \
        admission.cli, extender.cli"
USER 65534
ENTRYPOINT ["pumice"]
CMD ["agent"]
