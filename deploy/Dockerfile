# From the root of the repository: docker build -f deploy/Dockerfile -t wanbridge .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETARCH VERSION
RUN CGO_ENABLED=0 GOARCH=$TARGETARCH go build -trimpath \
    -ldflags "-s -w -X github.com/wanbridge/wanbridge/internal/build.version=$VERSION" \
    -o /out/wanbridge ./cmd/wanbridge

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/wanbridge /usr/bin/wanbridge
USER 65532:65532
EXPOSE 9720
ENTRYPOINT ["/usr/bin/wanbridge"]
CMD ["run", "--config=/etc/wanbridge/wanbridge.yaml", "--listen=:9720"]
