# The image of Cofferdam's sandboxes, which the container driver builds on first use.
# For more tools, build one from this and name it in SANDBOX_CONTAINER_IMAGE.
FROM node:24-trixie-slim

# Debian's backports have the latest Go. A check command may need the C compiler.
RUN sed -i 's/ trixie-updates/& trixie-backports/' /etc/apt/sources.list.d/debian.sources \
 && apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl g++ git make openssh-client python3-venv \
 && apt-get install -y --no-install-recommends -t trixie-backports golang-go \
 && rm -rf /var/lib/apt/lists/*

USER 1000:1000
