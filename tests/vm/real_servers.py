"""nginx, git, sshd and PostgreSQL from Debian 13, as mock hosts. `./dev test` unpacks them under build/."""

import contextlib
import json
import secrets
import shutil
import socket
import subprocess

import network
from harness import PATIENCE, ROOT, wait_until

PROGRAMS = ROOT / "build/egress-programs"
ADDRESS = "11.0.0.30"
# All are nginx's. old.test has no HTTP/2, and the two git hosts want `token`.
NAMES = ["a.test", "b.test", "old.test", "git.test", "old-git.test", "files.test", "raw.test"]
LOGGED = {
    "host": "host",
    "method": "request_method",
    "target": "request_uri",
    "protocol": "server_protocol",
    "status": "status",
    "agent": "http_user_agent",
    "authorization": "http_authorization",
    "framing": "http_transfer_encoding",
    "encoding": "http_content_encoding",
}
LOG_FORMAT = json.dumps({name: f"${variable}" for name, variable in LOGGED.items()})

NGINX = f"""
daemon off; user root; pid /run/nginx.pid;
events {{}}
http {{
  log_format fields escape=json '{LOG_FORMAT}';
  access_log /srv/access.log fields;
  client_body_temp_path /srv/body; fastcgi_temp_path /srv/fastcgi;
  proxy_temp_path /tmp; uwsgi_temp_path /tmp; scgi_temp_path /tmp;
  ssl_certificate /srv/host.pem; ssl_certificate_key /srv/host.key;
  types {{ text/html html; text/plain txt; application/json json; }}
  default_type application/octet-stream;
  client_max_body_size 0; send_timeout 10m; gzip on; gzip_types text/plain application/json; http2 on;
  root /srv/www; index index.html index.json;
  server {{ include /srv/files.conf; }}
  server {{ include /srv/files.conf; server_name old.test; http2 off; }}
  server {{ include /srv/git.conf; server_name git.test; }}
  server {{ include /srv/git.conf; server_name old-git.test; http2 off; }}
}}
"""
FILES = """
listen ADDRESS:80; listen ADDRESS:443 ssl;
location /upload/ { dav_methods PUT; create_full_put_path on; }
location ~ ^/moved(/.*) { return 302 $scheme://files.test$1; }
"""
GIT = """
listen ADDRESS:443 ssl;
auth_basic git; auth_basic_user_file /srv/passwords;
location / {
  fastcgi_pass unix:/run/cgi;
  fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
  fastcgi_param GIT_PROJECT_ROOT /srv/git; fastcgi_param GIT_HTTP_EXPORT_ALL 1;
  fastcgi_param PATH_INFO $uri; fastcgi_param QUERY_STRING $query_string;
  fastcgi_param REQUEST_METHOD $request_method; fastcgi_param REMOTE_USER $remote_user;
  fastcgi_param CONTENT_TYPE $content_type; fastcgi_param CONTENT_LENGTH $content_length;
}
"""
SSHD = """
Port 22
Port 2222
HostKey /srv/ssh_host
AuthorizedKeysFile /srv/ssh_user.pub
StrictModes no
LogLevel VERBOSE
"""
POSTGRES = f"""
export PATH=/usr/lib/postgresql/17/bin:$PATH PGDATA=/tmp/data
initdb --no-sync --auth=scram-sha-256 --pwfile=/srv/password >/dev/null
echo 'host all all all scram-sha-256' >>$PGDATA/pg_hba.conf
install -m 600 /srv/host.key $PGDATA/server.key
cp /srv/host.pem $PGDATA/server.crt
exec postgres -l -F -h {network.GRANTED} -k /tmp -c jit=off
"""
ACCOUNTS = "root:*:0:0::/:/bin/sh\nsshd:*:100:100::/:/bin/false\npostgres:*:101:101::/:/bin/sh\n"
# All that a server writes goes to these mounts. The shell stays, as a change of user would undo --kill-child.
ENTER = """
mount --bind "$1" srv && mount --bind "$1/etc" etc && mount --rbind /dev dev && mount -t proc proc proc &&
for folder in tmp run dev/shm; do mount -t tmpfs tmpfs $folder; done &&
/usr/sbin/chroot --userspec="$2:$2" . /usr/bin/env -i PATH=/usr/sbin:/usr/bin /bin/sh -ec "$3"
exit
"""


class RealServers:
    """`folder` is their /srv."""

    def __init__(self, internet, folder):
        assert (PROGRAMS / ".fetched").exists(), "./dev test fetches the servers and clients"
        self.internet = internet
        self.folder = folder
        self.processes = []
        self.token = secrets.token_hex(20)
        self.certificate = internet.authority.leaf([*NAMES, "db.test", "rpc.test", "ws.test", "api.test"])
        self.write("host.pem", self.certificate.read_bytes())
        self.write("host.key", self.certificate.with_suffix(".key").read_bytes())
        self.write("etc/passwd", ACCOUNTS)
        self.write("etc/group", "root:x:0:\n")
        (PROGRAMS / "srv").mkdir(exist_ok=True)
        folder.chmod(0o755)
        self.add_address(ADDRESS, *NAMES)

    def write(self, name, content):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        file.chmod(0o644)
        return file

    def add_address(self, address, *names):
        with self.internet.world.entered():
            network.ip(f"address add {address} dev wire")
        self.internet.resolver.names.update({name: [address] for name in names})

    def start(self, command, address, port, **options):
        """In a PID namespace, so that its children end with it, as it does with the tests."""
        with self.internet.world.entered():
            wrapper = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--kill-child"]
            process = subprocess.Popen([*wrapper, *command], stdin=subprocess.DEVNULL, **options)
        self.processes.append(process)

        def listens():
            assert process.poll() is None, f"the server for port {port} ended"
            with contextlib.suppress(ConnectionRefusedError), socket.create_connection((address, port)):
                return True

        wait_until(listens, f"a server on port {port}")

    def start_unpacked(self, script, address, port, uid=0):
        self.start(["sh", "-c", ENTER, "sh", self.folder, str(uid), script], address, port, cwd=PROGRAMS)

    def start_program(self, name, address, host):
        """One of programs/. Returns a function that reads what it has reported."""
        self.add_address(address, host)
        report = self.folder / f"{host}.log"
        program = ["/usr/bin/python3", "-u", ROOT / "tests/vm/programs" / name]
        with report.open("w") as output:
            key = self.certificate.with_suffix(".key")
            self.start([*program, address, self.certificate, key], address, 443, stdout=output)
        return lambda: json_lines(report)

    def start_nginx(self):
        for name, text in ("nginx.conf", NGINX), ("files.conf", FILES), ("git.conf", GIT):
            self.write(name, text.replace("ADDRESS", ADDRESS))
        self.write("passwords", f"x-access-token:{{PLAIN}}{self.token}\n")
        script = "fcgiwrap -c 2 -s unix:/run/cgi & exec nginx -e stderr -c /srv/nginx.conf"
        self.start_unpacked(script, ADDRESS, 443)

    def start_sshd(self):
        self.write("sshd.conf", SSHD)
        for key in "ssh_host", "ssh_user":
            subprocess.run(
                ["ssh-keygen", "-q", "-N", "", "-t", "ed25519", "-f", self.folder / key], check=True
            )
        script = "mkdir /run/sshd; exec /usr/sbin/sshd -D -f /srv/sshd.conf -E /srv/sshd.log"
        self.start_unpacked(script, ADDRESS, 22)

    def start_postgres(self):
        self.write("password", self.token)
        self.internet.resolver.names["db.test"] = [network.GRANTED]
        self.start_unpacked(POSTGRES, network.GRANTED, 5432, uid=101)

    def requests(self, **wanted):
        """What nginx has finished answering."""
        entries = json_lines(self.folder / "access.log")
        return [entry for entry in entries if wanted.items() <= entry.items()]

    def saw(self, **wanted):
        """nginx logs a request after its answer, so a client can be done first."""
        return wait_until(lambda: self.requests(**wanted), f"nginx to log {wanted}", 20)

    def forget_requests(self):
        self.write("access.log", "")

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait(PATIENCE)
        shutil.rmtree(self.folder)


def json_lines(file):
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]]
