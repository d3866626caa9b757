import trustme

import ringleader as rl


class Authority:
    """Writes its own certificate, and those that it issues, in a folder."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self._folder, self._ca = folder, trustme.CA()
        self.path = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, name="worker", hosts=("127.0.0.1",), **options):
        leaf = self._ca.issue_cert(*hosts, **options)
        cert, key = self._folder / f"{name}.crt", self._folder / f"{name}.key"
        leaf.cert_chain_pems[0].write_to_path(cert)
        leaf.private_key_pem.write_to_path(key)
        return rl.TLS(self.path, cert, key)


def variables(tls):
    return {f"RINGLEADER_TLS_{part.upper()}": getattr(tls, part) for part in ("ca", "cert", "key")}
