"""nftables rules on the hosts of `benchmarks.namespaces`."""

import subprocess

DROP = "drop"
# To the sender, either looks as if nothing listened. The other end's answers must get through.
REJECTIONS = {
    "reset": "tcp flags & rst == 0 reject with tcp reset",
    "icmp": "ip protocol tcp reject with icmp port-unreachable",
}


def block(host, sources, rule):
    """Have a host apply a rule to all that comes from some others."""
    addresses = ", ".join(source.ip for source in sources)
    rules = f"""table ip chaos {{ chain input {{
        type filter hook input priority 0; ip saddr {{ {addresses} }} {rule}; }}; }}"""
    subprocess.run(host.command("nft", rules), check=True)


def clear(host):
    subprocess.run(host.command("nft", "flush ruleset"), check=True)
