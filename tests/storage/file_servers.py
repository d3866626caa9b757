"""Real FTP and SFTP servers on loopback, which can be stopped and started again."""

import contextlib
import os

from tests.harness.processes import hear, python, started

# Without these rights, root too must heed a file's mode.
UNPRIVILEGED = (
    ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]
    if os.geteuid() == 0
    else []
)
_SOURCES = {
    "ftp": """
        import logging, sys
        from pyftpdlib import authorizers, handlers, servers
        folder, host, port = sys.argv[1:]
        logging.basicConfig(level=logging.ERROR)
        handlers.FTPHandler.auth_failed_timeout = 0.001
        handlers.FTPHandler.authorizer = authorizers.DummyAuthorizer()
        handlers.FTPHandler.authorizer.add_user("me", "secret", folder, "elradfmw")
        server = servers.FTPServer((host, int(port)), handlers.FTPHandler)
        print(server.address[1])
        server.serve_forever()
    """,
    "sftp": """
        import asyncio, asyncssh, sys
        folder, host, port = sys.argv[1:]

        class Login(asyncssh.SSHServer):
            def password_auth_supported(self):
                return True

            def validate_password(self, *given):
                return given == ("me", "secret")

        async def serve():
            server = await asyncssh.listen(
                host,
                int(port),
                server_factory=Login,
                server_host_keys=[asyncssh.generate_private_key("ssh-ed25519")],
                sftp_factory=lambda channel: asyncssh.SFTPServer(channel, chroot=folder),
                gss_host=None,
            )
            print(server.get_port())
            await server.wait_closed()

        asyncio.run(serve())
    """,
}


class FileServer(contextlib.ExitStack):
    """Serves `folder` at `url` until it is closed."""

    def __init__(self, scheme, folder, host="127.0.0.1"):
        super().__init__()
        self.folder, self._port = folder, 0
        self._command = [*UNPRIVILEGED, *python(_SOURCES[scheme]), folder, host]
        self.start()
        self.url = f"{scheme}://me:secret@{f'[{host}]' if ':' in host else host}:{self._port}"

    def start(self):
        self.process = self.enter_context(started([*self._command, self._port]))
        self._port = int(hear(self.process) or self.process.stderr.read())
