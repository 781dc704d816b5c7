# Two servers take turns on one card: whichever is idle yields its memory to the other.
# The release tarball must be unpacked in /opt/vramgov on the host. The images are used as they
# are, and both must run as the same user.

x-governed: &governed
  volumes:
    - type: bind
      source: /opt/vramgov
      target: /opt/vramgov
      read_only: true
    - meeting:/run/vramgov
  deploy:
    resources:
      reservations:
        devices:
          - driver: nvidia
            device_ids: ["0"]
            capabilities: [gpu]

x-settings: &settings
  LD_PRELOAD: /opt/vramgov/lib/vramgov/libvramgov.so
  # Not the volume's root, which others can write. vramgov makes this folder.
  VRAMGOV_STATE_DIR: /run/vramgov/state
  # This turns on spill, which is experimental. With VRAMGOV_SPILL_LIMIT=0 only caches are yielded.
  VRAMGOV_KEEP_FREE: 1G
  VRAMGOV_STRICT: "on"

services:
  chat:
    <<: *governed
    image: ${CHAT_IMAGE:?name the image of your first server}
    environment:
      <<: *settings
      VRAMGOV_NAME: chat

  speech:
    <<: *governed
    image: ${SPEECH_IMAGE:?name the image of your second server}
    environment:
      <<: *settings
      VRAMGOV_NAME: speech

volumes:
  meeting:
    driver_opts:
      type: tmpfs
      device: tmpfs
      o: mode=1777
