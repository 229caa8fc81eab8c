// A row's attempts: unpacking them, their transcripts and their diffs.

const EDITS = new Map([
  ["applied", "applied"],
  ["applying", "being applied"],
  ["patch", "kept as a patch"],
  ["undone", "applied, then undone"],
  ["reverted", "applied, then reverted"],
]);

// Null if they were left out.
async function readAttempts(row) {
  const packs = [...document.querySelectorAll("script[data-from]")];
  const pack = packs.find(({ dataset }) => row.place >= dataset.from && row.place < dataset.to);
  if (!pack) return null;
  const bytes = Uint8Array.from(atob(pack.textContent), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return (await new Response(stream).json())[row.place - pack.dataset.from];
}

function attemptsView(attempts) {
  const current = attempts.find((attempt) => attempt.current);
  const diff = current?.items.findLast((item) => item.kind === "diff");
  const state = make("span.quiet", EDITS.get(current?.edits) ?? "not applied");
  return [
    diff && [make("h3", "Changes ", state), diffView(diff.text)],
    make("h3", "Transcript"),
    attempts.length ? attempts.map((attempt) => attemptView(attempt, diff)) : make("p.quiet", "This row has not run."),
  ];
}

function attemptView(attempt, shownAbove) {
  const name = `Attempt ${attempt.number}${attempt.current ? "" : " (earlier)"} `;
  const system = itemView({ kind: "system", title: "system", text: attempt.system, calls: [] });
  const items = threadView(attempt.items.filter((item) => item !== shownAbove));
  const body = [system, items, attempt.error && make("p.error", attempt.error)];
  return fold("details.attempt", [make("b", name), make("span.quiet", attempt.facts.join(" · "))], body, attempt.current);
}

// Each subagent's items are gathered under its parent, at the point where it started.
function threadView(items) {
  const threads = new Map([["", make("div")]]);
  const threadOf = (agent) => {
    if (!threads.has(agent)) {
      const parent = threadOf(agent.slice(0, Math.max(0, agent.lastIndexOf("/"))));
      threads.set(agent, parent.appendChild(fold("details.subagent", make("b", `Subagent ${agent}`), null, false)));
    }
    return threads.get(agent);
  };
  for (const item of items) threadOf(item.agent).append(itemView(item));
  return threads.get("");
}

function itemView(item) {
  const calls = item.calls.map(([name, given]) => make("div.call", make("code", name), valueView(given)));
  const text = item.kind === "diff" ? diffView(item.text) : make(item.kind === "reply" ? "p.text" : "pre", item.text);
  const open = item.kind === "reply" || (item.kind !== "system" && item.text.length < 600);
  const glimpse = make("span.glimpse", shorten(item.text, 200).replace(/\s+/g, " "));
  const title = [make("b", item.title), glimpse, make("span.quiet", item.at)];
  return fold(item.kind === "reply" ? "details.item.reply" : "details.item", title, [item.text && text, calls], open);
}

function diffView(text) {
  let inHunk = false;
  const lines = text.replace(/\r?\n$/, "").split(/\r?\n/).map((line) => {
    inHunk = line.startsWith("@@") || (inHunk && !line.startsWith("diff --git"));
    const kind = inHunk ? { "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same" : "file";
    return make(`div.${kind}`, line || " ");
  });
  return make("pre.diff", lines);
}
