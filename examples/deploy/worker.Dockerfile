# cofferdam-worker, with bubblewrap and the package managers. Build it from the top of the repository.
FROM golang:1.26-trixie AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -buildvcs=false -o /out/ ./cmd/cofferdam ./cmd/cofferdam-worker ./cmd/cofferdam-keyproxy

FROM node:24-trixie-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends bubblewrap ca-certificates curl git openssh-client python3-pip python3-venv socat \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home cofferdam
# All code is root's, so the worker cannot change what it runs.
COPY --from=build /usr/local/go /usr/local/go
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/usr/local/go/bin:$PATH WORKFLOW_DIR=/etc/cofferdam/workflows
USER 10001:10001
HEALTHCHECK CMD ["curl", "-fsS", "http://127.0.0.1:9464/healthz"]
CMD ["cofferdam-worker"]
