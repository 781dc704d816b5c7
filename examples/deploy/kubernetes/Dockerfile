# The init container's image. Build it in build/dist, after make dist.
FROM busybox:1.37
COPY vramgov-*.tar.gz /vramgov.tar.gz
USER 65534
