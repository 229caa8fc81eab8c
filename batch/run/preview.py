"""What a dry run shows: the first prompts, and a rough cost."""

from itertools import islice

import orjson

from batch.core.messages import Usage, UserMessage
from batch.core.text import count, dollars, keep_ends
from batch.journal.journal import Journal
from batch.llm.wires import encoder_for
from batch.run.plan import Plan
from batch.worker.agent.config import AgentConfig

_SHOWN, _SAMPLED = 3, 200
_OUTPUT_TOKENS = 300


def preview(journal: Journal, plan: Plan) -> str:
    rows = list(islice(journal.rows.ready(), _SAMPLED))
    if not rows:
        return "Nothing would run."
    configs = {key: AgentConfig(plan.job, plan.tasks[spec]) for key, spec in plan.specs.items()}
    encoders = {key: encoder_for(configs[key].prefix, spec.role.endpoint) for key, spec in plan.specs.items()}
    first = configs[rows[0].spec]
    parts = [f"--- system ---\n{first.prefix.system}\nTools: {', '.join(first.tools)}"]
    tokens, costs = 0, []
    for row in rows:
        spec, encoder = plan.specs[row.spec], encoders[row.spec]
        task = spec.prompt(orjson.loads(row.cells))
        if len(parts) <= _SHOWN:
            parts.append(f"--- {row.item_id} ---\n{keep_ends(task, 4000)}")
        usage = Usage(len(encoder.encode([UserMessage(task)])) // 4, _OUTPUT_TOKENS)
        tokens += usage.input
        costs.append(spec.role.prices.cost(usage, spec.role.options.service_tier))
    scale = plan.to_run / len(rows)
    cost = None if None in costs else sum(filter(None, costs)) * scale
    parts.append(
        f"Estimate for {count(plan.to_run, 'row')} at one request each: {tokens * scale:,.0f} input tokens and "
        f"{_OUTPUT_TOKENS} output tokens a row, {dollars(cost)}."
        + (
            ""
            if first.prefix.single_turn
            else " Each turn with a tool adds a longer request; --max-cost caps the bill."
        )
    )
    return "\n\n".join(parts)
