# cofferdam-cartography-worker, with Cartography. Build it from the top of the repository.
FROM golang:1.26-trixie AS build
WORKDIR /src
COPY . .
RUN CGO_ENABLED=0 go build -buildvcs=false -o /out/ ./cmd/cofferdam-cartography-worker

FROM python:3.13-slim-trixie
# All code is root's, so no module can change what the next one runs.
RUN python3 -m venv /opt/cartography \
 && /opt/cartography/bin/pip install --no-cache-dir cartography==0.139.0 \
 && useradd --uid 10001 --create-home cofferdam
COPY --from=build /out/ /usr/local/bin/
ENV PATH=/opt/cartography/bin:$PATH
USER 10001:10001
RUN cofferdam-cartography-worker --check
CMD ["cofferdam-cartography-worker"]
