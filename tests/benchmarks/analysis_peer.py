"""Pydantic AI with a plain DuckDB tool. It reads a job, and prints each answer as JSON."""

import json
import sys

import duckdb
from analysis_questions import tables
from pydantic_ai import Agent, RunUsage, UnexpectedModelBehavior, UsageLimitExceeded, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

job = json.load(sys.stdin)
database = duckdb.connect(config={"enable_external_access": False})
schema = []
for name, table in tables().items():
    database.register(name, table)
    columns = database.sql(f"DESCRIBE {name}").fetchall()
    schema.append(f"CREATE TABLE {name} ({', '.join(f'{c[0]} {c[1]}' for c in columns)});")

agent = Agent(
    OpenAIChatModel("local", provider=OpenAIProvider(base_url=job["api_base"], api_key="unused")),
    instructions="\n\n".join([job["system"], *schema]),
    model_settings={"temperature": 0, "max_tokens": job["max_tokens"], "timeout": 3600},
)


@agent.tool_plain
def sql(query: str) -> str:
    """Run a DuckDB SQL query and return its result."""
    try:
        return database.sql(query).limit(50).df().to_csv(index=False)[: job["max_result_chars"]]
    except duckdb.Error as error:
        return f"Error: {error}"


for question in job["questions"]:
    usage, limits = RunUsage(), UsageLimits(request_limit=job["max_steps"])
    try:
        text, error = agent.run_sync(question, usage=usage, usage_limits=limits).output, None
    except (UsageLimitExceeded, UnexpectedModelBehavior) as failure:
        text, error = "", str(failure)
    tokens = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
    answer = {"question": question, "text": text, "error": error, "calls": usage.tool_calls}
    print(json.dumps(answer | tokens), flush=True)
