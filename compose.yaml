# Settings go in scpost.env, beside this file: see docs/hosting.md.
services:
  scpost:
    build: .
    init: true
    restart: unless-stopped
    env_file:
      - path: scpost.env
        required: false
    # Only this machine can connect. Put a TLS proxy in front for everybody else.
    ports:
      - "127.0.0.1:8501:8501"
    volumes:
      - data:/data
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:
