"""The commands and flags of Fission's CLI, as tables.

`a/b` is one command or flag under two names. `--flag=value` is given as two words.
"""

import itertools

NAME = "--name=x"
SIZES = "--mincpu=10 --maxcpu=20 --minmemory=64 --maxmemory=128"
SCALE = "--minscale=1 --maxscale=2 --targetcpu=50"
META = "--labels=a=1,b=2 --annotation=a=1"
SPEC = "--spec --dry"
LIST = "--all-namespaces/-A --output/-o=wide --output=json --output=yaml"
GLOBAL = "--namespace/-n=shop --kube-context=other --verbosity/-v=2 -v=0"
SPECS = "--specdir=elsewhere --specignore=ignored"
CODE = (
    "--code=a.py --sourcearchive/--source/--src=a.py --deployarchive/--deploy=a.py"
    f" --srcchecksum={'0' * 64} --deploychecksum={'0' * 64} --insecure --buildcmd=make"
)
REFERENCES = (
    "--secret=s --configmap=c --env-var/-e=A=1 --env-from-secret=s/k:A --env-from-configmap=c"
)
ENVIRONMENT = (
    "--poolsize=1 --builder=b --buildcmd=make --graceperiod/--period=5 --imagepullsecret=s"
    f" --keeparchive --externalnetwork --runtime-env=A=1 {SIZES} {META}"
)
WINDOWS = (
    "--provisioned-concurrency=2 --provisioned-schedule=name=a;start=@daily;duration=1h;target=2"
)
FUNCTION = (
    "--env=e --pkgname/--pkg=p --entrypoint/--entry=a.main --executortype=poolmgr"
    " --executortype=newdeploy --specializationtimeout/--st=120 --fntimeout/--ft=5"
    " --idletimeout=5 --concurrency/--con=5 --requestsperpod/--rpp=5 --onceonly/--yolo"
    " --retainpods=1 --streaming --streamingprotocol=sse --streamingidletimeout=5"
    " --streamingmaxduration=9 --async-retry-max-attempts=2 --async-max-age=1h"
    " --async-on-success=f --async-on-failure=f --async-on-success-topic=t"
    f" --versioning=auto --retain-versions=5 {WINDOWS}"
    f" --async-on-failure-topic=t {CODE} {REFERENCES} {SIZES} {SCALE} {META}"
)
CONTAINER = (
    "--port=80 --command=run --args=-x --fntimeout=5 --idletimeout=5"
    f" {REFERENCES} {SIZES} {SCALE} {META}"
)
CALL = "--method=POST --header/-H=A:1 --body/-b=text --subpath=/a"
ROUTE = (
    "--weight=100 --url=/a --prefix=/a --keepprefix --method=PUT --host=a.test --createingress"
    " --ingressrule=a.test=/a --ingressannotation=a=1 --ingresstls=s --route-provider=ingress"
    " --route-host=a.test --route-path=/a --route-annotation=a=1 --route-tls=s --gateway=edge/g"
    " --invocation-mode=async --function-alias=live --function-version=x-v1"
)
QUEUE = (
    "--mqtkind=fission --resptopic=r --errortopic=e --maxretries=1 --contenttype/-c=text/plain"
    " --pollinginterval=5 --cooldownperiod=5 --minreplicacount=1 --maxreplicacount=2 --secret=s"
    " --metadata=a=1"
)
PACE = "--increment-step/--step=5 --increment-interval/--internal=1m"
PACE += " --failure-threshold/--threshold=5"
REVISION = "--alias=live --version=x-v1"
TARGET = f"--package-digest=sha256:{'0' * 64} --weight=90 --secondary-version=x-v2"
TARGET += " --wait --timeout=5s"

ENV, PKG, FN = "environment/env", "package/pkg", "function/fn"
HT, TT, MQT = "httptrigger/ht/route", "timetrigger/tt/timer", "mqtrigger/mqt"
W, CANARY, AR, SP = "watch/w", "canary/canary-config", "archive/ar", "spec/specs"
WITH_CONDITIONS = [FN, PKG, HT, TT, MQT, W, CANARY, "alias"]

# The command, the flags that it needs, and those that it may have.
TAKEN = [
    *((f"{kind} list", "", f"{LIST} {GLOBAL}") for kind in [ENV, AR, *WITH_CONDITIONS]),
    *((f"{kind} delete", NAME, "--ignorenotfound") for kind in [ENV, *WITH_CONDITIONS]),
    *(
        (f"{kind} wait", f"{NAME} --for=condition=Ready --timeout=1ms", "")
        for kind in WITH_CONDITIONS
    ),
    (
        f"{ENV} create",
        f"{NAME} --image=python",
        f"--version=2 --builder-env=A=1 {ENVIRONMENT} {SPEC}",
    ),
    (f"{ENV} update", NAME, f"--image=python {ENVIRONMENT}"),
    (f"{ENV} get", NAME, ""),
    (f"{ENV} delete", NAME, "--force/-f"),
    (f"{ENV} pods/pod/po", NAME, "--executortype=poolmgr --executortype=newdeploy"),
    (f"{ENV} impact", NAME, "--output/-o=json"),
    (f"{PKG} create", "--env=e", f"{NAME} {CODE} {SPEC}"),
    (f"{PKG} update", NAME, f"--env=e --force/-f {CODE}"),
    (f"{PKG} delete", "--orphan", "--force/-f"),
    (f"{PKG} list", "", "--orphan --status=failed"),
    (f"{PKG} info", NAME, "--output/-o=json"),
    (f"{PKG} getsrc", NAME, "--output/-o=file"),
    (f"{PKG} getdeploy", NAME, "--output/-o=file"),
    (f"{PKG} rebuild", NAME, ""),
    (f"{FN} create", NAME, f"{FUNCTION} --url=/a --prefix=/a --method=PUT {SPEC}"),
    (f"{FN} update", NAME, f"{FUNCTION} --force/-f --spec"),
    (f"{FN} run-container/runc", f"{NAME} --image=i", f"{CONTAINER} {SPEC}"),
    (f"{FN} run-container", f"{NAME} --image=i", "--graceperiod=5 --imagepullsecret=s"),
    (f"{FN} update-container/updatec", NAME, f"--image=i {CONTAINER} --spec"),
    (f"{FN} get", NAME, "--version=x-v1"),
    (f"{FN} getmeta", NAME, "--output/-o=yaml"),
    (f"{FN} describe", NAME, "--version=x-v1"),
    (f"{FN} pods/pod/po", NAME, REVISION),
    (f"{FN} log/logs", NAME, "--follow/-f --reverse/-r --detail/-d --recordcount=5 --pod=p"),
    (f"{FN} log", NAME, "--pod-namespace=shop --all-pods --dbtype=kubernetes"),
    (f"{FN} log", NAME, f"--request-id=1 --level=error {REVISION}"),
    (f"{FN} test", NAME, REVISION),
    (f"{FN} test", NAME, f"{CALL} --query/-q=a=1 --timeout/-t=5s --dbtype=kubernetes --async"),
    (f"{FN} publish", NAME, "--description=text --wait --timeout=5s --output/-o=name"),
    (f"{FN} versions", NAME, "--output/-o=wide --output=name --output=json"),
    (f"{FN} rollback", f"{NAME} --alias=live", "--to=x-v1 --detach --wait --timeout=5s"),
    (f"{FN} gc-versions", NAME, "--keep=2"),
    ("alias create", f"{NAME} --function=x", f"--version=x-v1 {TARGET}"),
    ("alias update", NAME, f"--version=x-v1 {TARGET} --clear-weight"),
    ("alias get", NAME, ""),
    ("alias list", "", "--function=x"),
    # The files are missing, so that no platform is started.
    (f"{FN} run-local/runl", "--code=absent", f"{NAME} --env=e --image=python --env-version=1"),
    (f"{FN} run-local", "--deploy=absent", f"{CALL} --entrypoint=a.main --port=0 --keep"),
    (f"{FN} run-local", "--code=absent", "--watch/-w -e=A=1 --env-from=a.env --buildcmd=make"),
    (f"{FN} run-local", "--code=absent", "--executortype=poolmgr --build"),
    (f"{FN} dlq list", "", "--limit=5 --output/-o=json --queue=async"),
    (f"{FN} dlq show", "--id=1", "--queue=async"),
    (f"{FN} dlq redrive", "--id=1", "--queue=async"),
    (f"{FN} dlq redrive", "--all", ""),
    (f"{FN} dlq purge", "", "--queue=async"),
    (f"{HT} create", "--function=f", f"{NAME} {ROUTE} {SPEC}"),
    (f"{HT} update", f"{NAME} --function=f", ROUTE),
    (f"{HT} get", NAME, "--output/-o=json"),
    (f"{HT} delete", "--function=f", ""),
    (f"{HT} list", "", "--function=f"),
    (f"{TT} create", "--function=f --cron=@daily", f"{NAME} --method=GET --subpath=/a {SPEC}"),
    (f"{TT} update", NAME, "--function=f --cron=@daily --method=GET --subpath=/a"),
    (f"{TT} showschedule/show", "--cron=@daily", "--round=2"),
    (f"{MQT} create", "--function=f --topic=t", f"{NAME} --mqtype=kafka {QUEUE} {SPEC}"),
    (f"{MQT} update", NAME, f"--function=f --topic=t {QUEUE}"),
    (f"{W} create", "--function=f", f"{NAME} --type=job {SPEC}"),
    (f"{W} delete", "--function=f", ""),
    (f"{CANARY} create", f"{NAME} --httptrigger=r --newfunction=a --oldfunction=b", PACE),
    (f"{CANARY} create", f"{NAME} --httptrigger=r --newfn=a --oldfn=b", ""),
    (f"{CANARY} update", NAME, PACE),
    (f"{CANARY} get", NAME, ""),
    (f"{AR} upload", "--name=a.py", ""),
    (f"{AR} get-url", "--id=1", ""),
    (f"{AR} download", "--id=1", "--output=file"),
    (f"{AR} delete", "--id=1", "--ignorenotfound"),
    ("token create", "--username=u --password=-p", "--authuri=/in"),
    ("version", "", "--client-only"),
    ("check", "", "--pre -n=fission"),
    ("support dump", "", "--output/-o=dump --nozip"),
    (f"{SP} init", "", f"{NAME} --deployid/--id=1 --specdir=elsewhere"),
    (f"{SP} validate", "", f"--allowconflicts {SPECS}"),
    (f"{SP} apply", "", "--delete --wait --dry-run --validation=false --commitlabel"),
    (f"{SP} apply", "", f"--allowconflicts --force-namespace/--force {SPECS}"),
    # A watch would not end.
    (f"{SP} apply", "--watch --help", ""),
    (f"{SP} destroy", "", f"--force {SPECS}"),
    (f"{SP} list", "", f"--deployid/--id=1 --all-namespaces/-A {SPECS}"),
]

FUNCTION_LACKS = (
    "--oci=image --expose-as-mcp --tool-description=text --tool-name=t --tool-input-schema=a.json"
    " --state --state-keyspace=k --state-max-keys=5 --state-max-value-bytes=5 --state-ttl=1h"
    " --state-sticky-source=header --state-sticky-name=A"
)
LOCAL_LACKS = (
    "--secret=s --configmap=c --secret-mount=s=/a --configmap-mount=c=/a --debug-port=5005"
    " --builder-image=b"
)

# The command, the flags that it needs, and those for something that Fissile lacks.
LACKING_FLAGS = [
    (f"{PKG} create", "--env=e", "--oci=image"),
    (f"{PKG} update", NAME, "--oci=image"),
    (f"{FN} create", NAME, FUNCTION_LACKS),
    (f"{FN} update", NAME, FUNCTION_LACKS),
    (f"{FN} log", NAME, "--dbtype=loki --trace-id=1"),
    (f"{FN} run-local", "--code=absent", LOCAL_LACKS),
]

LACKING_COMMANDS = [
    (f"{FN} tools", "-o=json"),
    (f"{FN} state get/set/delete/list", f"{NAME} --key=k"),
    ("topic/topics publish/peek", "--topic=t"),
    ("workflow/wf create/update/validate/delete/graph/run/list", f"{NAME} -f=flow.yaml"),
    ("workflow runs list/describe/history/cancel/graph", NAME),
    ("tenant enable/status/disable/list", "-n=shop"),
    ("tenant", ""),
]


def spellings(command):
    """Each way to write it, the usual one first."""
    return [list(words) for words in itertools.product(*(w.split("/") for w in command.split()))]


def each_flag(flags):
    """The words of each flag, under each of its names."""
    for flag in flags.split():
        names, _, value = flag.partition("=")
        for name in names.split("/"):
            yield [name, value] if value else [name]


def words_of(flags):
    return [word for flag in each_flag(flags) for word in flag]
