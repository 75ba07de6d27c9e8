"""Holds a sandbox at one of its limits. It says "there" once it is, and goes on until it is killed."""
import os
import resource
import socket
import sys
import time

kind, host, port = sys.argv[1], sys.argv[2], int(sys.argv[3])
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
held = []


def processes():
    try:
        while os.fork():
            pass
        time.sleep(999)
        os._exit(0)
    except OSError:
        pass


def memory():
    # Past its limit a sandbox ends, so this takes most of it, again and again.
    bytearray(b"x") * (160 << 20)


def output():
    os.write(1, bytes(1 << 16))


def request(name, to):
    """Gives the connection, unless the gateway has cut it."""
    connection = socket.socket()
    try:
        connection.connect((name, to))
        connection.sendall(f"GET / HTTP/1.1\r\nHost: {name}:{to}\r\n\r\n".encode())
        if connection.recv(999):
            return connection
    except ConnectionError:
        pass
    connection.close()


def connections():
    while connection := request(host, port):
        held.append(connection)


def refusals():
    connection = request("refused.example.test", 80)
    if connection:
        connection.close()


press = globals()[kind]
press()
print("there", file=sys.stderr, flush=True)
while True:
    press()
