#!/bin/sh
# systemd runs this as root in the virtual machine, which is switched off afterwards.
exec >/dev/ttyS1 2>&1
echo "Linux $(uname -r), $(systemctl --version | head -n 1)"
# A missing library would otherwise show only as a long wait in every test.
/opt/build/meshvisord --version && /opt/build/meshadm --version &&
    useradd --uid 1000 tester &&
    systemctl start dbus.service systemd-user-sessions.service user@1000.service &&
    cd /opt/tests/integration &&
    BUILD_DIR=/opt/build python3 -B -m pytest -p no:cacheprovider --color=no -ra -v -s \
        test_units.py workers/test_resources.py \
        sandbox/test_grants.py sandbox/test_lifetimes.py sandbox/test_refusals.py
echo "exit status $?"
# This waits until all of it has been sent.
stty -F /dev/ttyS1 -echo
