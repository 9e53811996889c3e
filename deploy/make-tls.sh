#!/bin/sh
# Make the TLS files of one Dask cluster: make-tls.sh FOLDER
# The authority's key is thrown away, so nothing else can ever be signed with it.
set -eu
umask 077
mkdir -p "${1:?give a folder for the files}"
cd "$1"
if [ -e ca.pem ]; then
    echo "$1 has TLS files already. They are kept."
    exit
fi
trap 'rm -f authority.key authority.pem' EXIT

certify() {
    name=$1
    shift
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1825 \
        -config /dev/null -subj "/CN=saliency-$name" -keyout "$name.key" -out "$name.pem" "$@"
}

certify authority -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
for role in scheduler worker client; do
    certify "$role" -CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE
done
mv authority.pem ca.pem
