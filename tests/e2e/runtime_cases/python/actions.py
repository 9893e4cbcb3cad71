"""What the Python functions do, apart from reading the request. Each gets the body."""

import subprocess
import sys
import threading

WORD = "found"


def run(command):
    done = subprocess.run(["/bin/sh", "-c", command], stdout=subprocess.PIPE, text=True)
    return f"{done.stdout}{done.returncode}"


def stop(_):
    child = subprocess.Popen(["sleep", "60"])
    child.terminate()
    return str(-child.wait())


def library(_):
    program = "import actions; print(actions.WORD, end='')"
    return subprocess.check_output([sys.executable, "-c", program], cwd="/")


def fail(_):
    raise RuntimeError("on purpose")


def background(body):
    thread = threading.Thread(target=fail, args=[body])
    thread.start()
    thread.join()
    return "survived"
