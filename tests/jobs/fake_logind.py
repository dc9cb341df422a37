"""Takes logind's bus name on a test node, and prints `SIGHUP` for each one that it gets.

`old` has no RemoveIPC property, like logind before v230. `deaf` stays at yes whatever it is told.
`slow` takes 7 s to reload. `built-off` starts at yes, and has no as its default, as on RHEL.
`failing` gives an error for one of its settings.
"""

import signal
import sys
import time
from pathlib import Path

from jeepney import HeaderFields, MessageType, new_error, new_method_return
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import open_dbus_connection

DROP_IN = Path("/run/systemd/logind.conf.d/zz-shmguard.conf")


def answer(call, kind, properties):
    member = call.header.fields[HeaderFields.member]
    if member == "ListSessions":
        return new_method_return(call, "a(susso)", ([],))
    if member == "ListUsers":
        return new_method_return(call, "a(uso)", ([],))
    if member == "Get" and call.body[1] in properties:
        return new_method_return(call, "v", (properties[call.body[1]],))
    if kind == "failing" and call.body[1:] == ("KillUserProcesses",):
        return new_error(call, "org.freedesktop.DBus.Error.NoReply")
    return new_error(call, "org.freedesktop.DBus.Error.UnknownProperty")


def reload(kind, properties):
    print("SIGHUP", flush=True)
    if kind == "slow":
        time.sleep(7)
        properties["RemoveIPC"] = ("b", not DROP_IN.exists())
    elif kind == "built-off":
        properties["RemoveIPC"] = ("b", False)


def main():
    kind = sys.argv[1]
    properties = {} if kind == "old" else {"RemoveIPC": ("b", True)}
    Path("/proc/self/comm").write_text("systemd-logind")
    signal.signal(signal.SIGHUP, lambda *_: reload(kind, properties))
    bus = open_dbus_connection("SYSTEM")
    bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.login1"))
    print("ready", flush=True)
    while True:
        message = bus.receive()
        if message.header.message_type is MessageType.method_call:
            bus.send(answer(message, kind, properties))


if __name__ == "__main__":
    main()
