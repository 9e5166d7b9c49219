FROM python:3.11-slim AS build
ENV HF_HOME=/opt/offscript/models
WORKDIR /src
COPY pyproject.toml hatch_build.py constraints.txt README.md LICENSE ./
COPY consumers consumers
COPY service service
COPY reference_sets reference_sets
RUN python -m venv /opt/offscript/venv \
    && /opt/offscript/venv/bin/pip install --no-cache-dir --constraint constraints.txt '.[msk]'
# The model goes inside, so that a container needs no way out to the internet.
RUN /opt/offscript/venv/bin/python -c "import offscript; offscript.load_encoder()" \
    && chmod -R a+rX /opt/offscript

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home --home-dir /data offscript
COPY --from=build /opt/offscript /opt/offscript
# Without a token or OFFSCRIPT_ALLOW_UNAUTHENTICATED, the service refuses to listen on this host.
ENV PATH=/opt/offscript/venv/bin:$PATH \
    HF_HOME=/opt/offscript/models \
    HF_HUB_OFFLINE=1 \
    OFFSCRIPT_HOST=0.0.0.0
USER 10001
WORKDIR /data
EXPOSE 8000
HEALTHCHECK --start-period=60s CMD ["python", "-c", "import http.client as h, os; c = h.HTTPConnection('127.0.0.1', int(os.environ.get('OFFSCRIPT_PORT', 8000)), timeout=5); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["offscript"]
CMD ["serve"]
