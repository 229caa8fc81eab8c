"""Scripted workers for the sample jobs. Each answers from what its tools gave it, so a wrong view shows."""

import shutil
import subprocess
import sys

from tests.conftest import ROOT
from tests.support.scripted import call, report, run, steps

BUGS = {
    "LIKE '{customer}'": ("high", "SQL injection"),
    "start = number * PAGE_SIZE": ("medium", "The first page is skipped"),
    "not 0 < amount <= paid": ("high", "Earlier refunds are not counted"),
}
RISKS = {"1": "high", "2": "low", "3": "medium", "4": "high", "5": "low"}
ENGLISH = {
    "주문 금액에 따라 배송비를 계산한다.": "Works out the shipping fee from the order's total.",
    "오만 원 이상이면 무료": "Free from 50,000 won",
    "возвращает паузу перед повтором в секундах.": "gives the pause before a retry, in seconds.",
    "каждый раз вдвое дольше": "twice as long each time",
    "Berechnet den Bruttobetrag einer Rechnung.": "Works out an invoice's gross amount.",
    "Ablage für geprüfte Belege": "Where checked receipts go",
    "管理仓库中每种商品的库存数量。": "Keeps the count of each product in the warehouse.",
    "如果库存足够，就扣除相应的数量并返回成功。": "Takes the amount and succeeds if there is enough.",
    "レシートに合計金額を表示します。": "Prints the total on the receipt.",
    "見出しはお客様に見えるので変更しないでください。": "Customers see this heading, so leave it.",
    "Sélectionne les clients déjà fidèles à la société.": "Selects the company's loyal customers.",
    "Le seuil a été fixé par l’équipe des ventes.": "The sales team set the threshold.",
}
# For each file: its encoding, and the language of its comments.
SOURCES = {
    "src/Invoice.cs": ("utf-8", "German"),
    "src/Stock.java": ("gbk", "Chinese"),
    "src/customers.sql": ("cp1252", "French"),
    "src/receipt.c": ("cp932", "Japanese"),
    "src/retry.go": ("utf-8", "Russian"),
    "src/shipping.py": ("utf-8", "Korean"),
}
KEPT_BY = {"tls": "create_default_context", "timeout": "timeout=", "secrets": "os.environ[", "root": "USER nobody"}


def make_sample(name, folder):
    """Copies a sample into the folder and runs its script. Gives the copy."""
    copy = shutil.copytree(ROOT / "sample_jobs" / name, folder / name, ignore=shutil.ignore_patterns("work"))
    subprocess.run([sys.executable, copy / "make.py"], check=True)
    return copy


def auditor(request):
    """Finds a bug only if it is both in the diff that `setup` gave and in the checkout that a command sees."""
    if request.turn == 0:
        return run("git grep -n .")
    lines = [line.split(":", 2) for line in request.outputs[0].splitlines()]
    found = [
        (risk, {"file": line[0], "line": int(line[1]), "text": text})
        for code, (risk, text) in BUGS.items()
        for line in lines
        if code in line[-1] and code in request.task
    ]
    return report(risk=found[0][0] if found else "low", findings=[finding for _, finding in found])


def translator(request):
    path = request.row["path"]
    if request.turn == 0:
        return call("read_file", path=path)
    edits = [{"old": old, "new": new} for old, new in ENGLISH.items() if old in request.outputs[0]]
    if request.turn == 1:
        return call("edit_file", path=path, edits=edits)
    return report(language=SOURCES[path][1], comments_translated=len(edits))


def translated(path, data):
    """The bytes that `translator` should leave."""
    encoding = SOURCES[path][0]
    text = data.decode(encoding)
    for old, new in ENGLISH.items():
        text = text.replace(old, new)
    return text.encode(encoding)


def _verdict(request):
    lines = [line.strip() for line in request.outputs[0].splitlines() if KEPT_BY[request.row["id"]] in line]
    return report(risk="low" if lines else "high", evidence=lines[0] if lines else "No line keeps the rule.")


gatekeeper = steps(lambda request: call("read_file", path=request.row["path"]), _verdict)
