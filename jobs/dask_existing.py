"""Runs a job on the workers of a Dask scheduler that is already up, under TLS.

    python jobs/dask_existing.py jobs/density.toml tls://HOST:8786 --ca FILE --cert FILE --key FILE

Each worker must have hpcmix, see one GPU or none, and see the inputs and the output directory.
If one dies, the job goes on from its last checkpoint on those that remain or replace it.
"""

import argparse
import sys

from distributed import Client, Security

import hpcmix


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("job")
    parser.add_argument("scheduler", help="its address, which starts with tls://")
    parser.add_argument("--out")
    parser.add_argument("--ca", required=True, help="the file of the cluster's authority")
    parser.add_argument("--cert", required=True, help="the file of this client's certificate")
    parser.add_argument("--key", help="the file of its key, unless that is in the certificate's")
    given = parser.parse_args()
    if not given.scheduler.startswith("tls://"):
        parser.error("a scheduler without TLS runs anyone's code: its address must be tls://...")

    security = Security(
        require_encryption=True,
        tls_ca_file=given.ca,
        tls_client_cert=given.cert,
        tls_client_key=given.key,
    )
    with Client(given.scheduler, security=security, timeout=20) as client:
        result = hpcmix.run(given.job, out=given.out, client=client)
    print(f"{result.path}: error {result.error:.1e}, on {result.shards} {result.device} shards")


if __name__ == "__main__":
    try:
        main()
    except (hpcmix.HpcmixError, OSError) as error:
        sys.exit(f"error: {error}")
