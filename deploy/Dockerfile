# From the root of the repository: docker build -f deploy/Dockerfile -t wanbridge .
# Only BuildKit sets BUILDPLATFORM and TARGETARCH. To the older builder, "linux" is this machine.
FROM --platform=${BUILDPLATFORM:-linux} golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/wanbridge/wanbridge/internal/build.version=$(deploy/package/version.sh)" \
    -o /out/wanbridge ./cmd/wanbridge

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/wanbridge /usr/bin/wanbridge
USER 65532:65532
EXPOSE 9720
ENTRYPOINT ["/usr/bin/wanbridge"]
CMD ["run", "--config=/etc/wanbridge/wanbridge.yaml", "--listen=:9720"]
