#!/bin/sh
# Unpacks the arm64 libraries that `make arm64-check` links into a folder, unless they are there.
# They come from apt's own mirrors, by way of private lists, so it needs no root and leaves the
# machine's architectures alone.
#
#     tests/compat/arm64-libraries.sh FOLDER
set -eu

packages='check libprotobuf-c-dev libstb-dev libsubunit-dev libzstd-dev'

folder=${1:?Usage: $0 FOLDER}
[ "$(cat "$folder/packages" 2>/dev/null)" != "$packages" ] || exit 0
echo "Unpacking $packages for arm64 into $folder"
mkdir -p "$folder"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/lists/partial"

# The hooks are for the machine's own lists.
cat >"$stage/apt.conf" <<END
#clear APT::Architectures;
#clear APT::Update;
APT::Architecture "arm64";
APT::Sandbox::User "$(id -un)";
Acquire::Languages "none";
Dir::Cache "$stage";
Dir::State "$stage";
Dir::State::status "/dev/null";
END
(
    cd "$stage"
    apt-get -qq -c apt.conf update
    # shellcheck disable=SC2086 # a word for each package
    apt-get -qq -c apt.conf download $packages
)
for package in "$stage"/*.deb; do
    dpkg-deb -x "$package" "$folder"
done
echo "$packages" >"$folder/packages"
