"""The self-test's mock hosts, for tests that bring their own server and programs."""

import mocks
import network

NAMES = ["a.test", "b.test", "c.test", "*.w.test", network.CDN, network.GRANTED]


class Internet:
    def __init__(self, folder):
        self.authority = mocks.Authority(folder)
        self.world = network.World()
        self.cdn = mocks.Cdn(self.authority.leaf(NAMES))
        self.sink = mocks.Sink()
        with self.world.entered():
            self.resolver = mocks.Resolver()
            for address in network.CDN, network.GRANTED:
                self.cdn.listen(address, 80, 443, 8443)
            for address in network.SINK, network.PRIVATE:
                self.sink.listen(address, 80, 443, 5432)

    def config(self, more=""):
        """Ends inside [egress]."""
        return (
            "pool.size = 0\nadmission.memory_overcommit = 100\n[egress]\n"
            f"resolvers = ['{network.RESOLVER}']\ntrust_ca_files = ['{self.authority.certificate}']\n{more}"
        )

    def close(self):
        for mock in self.cdn, self.sink, self.resolver:
            mock.close()
        self.world.close()


def policy(*allow, **more):
    return {"egress": {"default_action": "deny", "allow": list(allow)}, **more}


def curl(sandbox, options):
    """The status, or zero if there was no answer."""
    return int(sandbox.run(f"curl -s -o /dev/null -w '%{{http_code}}' {options}").stdout)
