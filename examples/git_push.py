"""Pushes a commit from a sandbox that never holds the token.

    eval "$(paddock env)"
    GIT_TOKEN=... python3 examples/git_push.py https://github.com/acme/app.git

The token is stored as a secret, and the gateway outside the VM adds it to each request to the git host.
"""

import argparse
import base64
import os
import secrets
from urllib.parse import urlsplit

from e2b import ALL_TRAFFIC, Sandbox, SandboxNetworkOpts, Secret

SCRIPT = """
set -e
git clone --quiet --depth=1 -- "$URL" repository
cd repository
git switch --quiet --create "$BRANCH"
echo "Written in a sandbox at $(date -u)" >>SANDBOX.md
git add SANDBOX.md
git -c user.name=Agent -c user.email=agent@example.com commit --quiet --message 'Add a note from a sandbox'
git push --quiet origin "$BRANCH"
git rev-parse HEAD
"""


def push(url: str, host: str, token: str, branch: str) -> str:
    """Returns the new commit's id."""
    login = base64.b64encode(f"x-access-token:{token}".encode()).decode()
    secret = Secret.create(f"git-push-{secrets.token_hex(4)}", login)
    try:
        network: SandboxNetworkOpts = {
            "allow_out": [host],
            "deny_out": [ALL_TRAFFIC],
            "rules": {host: [{"transform": {"headers": {"Authorization": f"Basic {Secret.fill(secret)}"}}}]},
        }
        with Sandbox.create(network=network) as sandbox:
            result = sandbox.commands.run(SCRIPT, envs={"URL": url, "BRANCH": branch}, timeout=300)
            commit: str = result.stdout.strip()
            return commit
    finally:
        Secret.destroy(secret.secret_id)


def main() -> None:
    parser = argparse.ArgumentParser(description="Pushes a commit with the token in GIT_TOKEN.")
    parser.add_argument("url", help="the repository, as https://HOST/PATH")
    parser.add_argument("--branch", default="from-a-sandbox", help="the branch to make")
    arguments = parser.parse_args()
    url = urlsplit(arguments.url)
    if url.scheme != "https" or not url.hostname or url.netloc.lower() != url.hostname:
        parser.error("the URL must be https://HOST/PATH, with no login or port")
    if not (token := os.environ.get("GIT_TOKEN", "").strip()):
        parser.error("set GIT_TOKEN to a token that may push there")
    print(f"pushed {push(arguments.url, url.hostname, token, arguments.branch)} to {arguments.branch}")


if __name__ == "__main__":
    main()
