"""nginx in front of a gateway, under a path prefix and with its default buffering."""

from tests.harness import free_port
from tests.harness.processes import Process, eventually, listening

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {}
http {
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {
        listen 127.0.0.1:%(port)s;
        location /plain/ {
            proxy_pass %(gateway)s/;
        }
        location /hotplug/ {
            proxy_pass %(gateway)s/;
            proxy_redirect / /hotplug/;
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection $http_connection;
            client_max_body_size 0;
        }
    }
}
"""


class Proxy:
    """`/hotplug/` is set up as the manual says. `/plain/` has the least that works, and lets no WebSocket through."""

    def __init__(self, program, folder, gateway_url):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        (folder / "nginx.conf").write_text(CONFIG % {"port": self.port, "gateway": gateway_url})
        self.process = Process([program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"], folder / "nginx.log")

    async def __aenter__(self):
        await eventually(lambda: listening(self.port) or not self.process.alive)
        assert self.process.alive, self.process.log
        return self

    async def __aexit__(self, *exc_info):
        self.process.kill()
