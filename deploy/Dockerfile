# From the repository root: GOOS=linux make build && docker build -f deploy/Dockerfile -t sluice .
# The image contains only sluice and root certificates. For an agent that runs commands, start from
# an image that contains them, and add: COPY --from=sluice /sluice /sluice
FROM alpine:3 AS certificates

FROM scratch AS directories
WORKDIR /directories/data
WORKDIR /directories/tmp

FROM scratch
COPY --from=directories --chown=65532:65532 /directories/ /
COPY --from=certificates /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY bin/sluice /sluice
USER 65532:65532
EXPOSE 7420 7421
ENTRYPOINT ["/sluice"]
CMD ["coordinator", "--data=/data", "--listen=0.0.0.0:7420", "--http=0.0.0.0:7421"]
