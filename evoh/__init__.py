"""evoh trains and compares long-horizon LLM agents. The names here, and `evoh.testing`, are its public API."""

from evoh.api import evaluate, run
from evoh.comparing.api import ComparisonResult, compare
from evoh.comparing.record import Cell, ComparedRow, Comparison, read_comparison
from evoh.contracts.environment import Environment, EnvironmentInfo, Observation
from evoh.contracts.method import Agent, Handled, Lab, Method
from evoh.contracts.policy import Models, Policy, Request, Situation
from evoh.contracts.reward import AdvantageEstimator, RewardTerm, Rollout, Row, TrainingProgress
from evoh.contracts.stage import Stage
from evoh.contracts.store import Briefing, Consolidator, Entry, Evidence, Store, Verb
from evoh.contracts.teacher import Teacher, TurnView
from evoh.display import printable, progress, say
from evoh.errors import EpisodeError, EvohError, InputError, PromptTooLong, unknown
from evoh.pipeline import RunResult
from evoh.plugins.components import create
from evoh.plugins.hookspecs import Command, Components, Diagnosis, hookimpl
from evoh.plugins.options import Operational, use
from evoh.plugins.registry import use_plugin
from evoh.records import (
    Call,
    Edit,
    Episode,
    Finding,
    Metrics,
    Prompt,
    Reply,
    StoreReply,
    Task,
    Tokens,
    Turn,
    Usage,
)
from evoh.replies import Decision, read_reply, write_reply
from evoh.reward import Reward, Score
from evoh.runtime.gathering import gather
from evoh.runtime.job import Job
from evoh.seeds import derive_seed
from evoh.storage.files import read_json, read_text, replacing_folder, write_json, write_text
from evoh.storage.folder import StageFolder, open_run
from evoh.storage.logs import read_episodes
from evoh.summary import Summary, summarize

__all__ = [
    "AdvantageEstimator",
    "Agent",
    "Briefing",
    "Call",
    "Cell",
    "Command",
    "ComparedRow",
    "Comparison",
    "ComparisonResult",
    "Components",
    "Consolidator",
    "Decision",
    "Diagnosis",
    "Edit",
    "Entry",
    "Environment",
    "EnvironmentInfo",
    "Episode",
    "EpisodeError",
    "Evidence",
    "EvohError",
    "Finding",
    "Handled",
    "InputError",
    "Job",
    "Lab",
    "Method",
    "Metrics",
    "Models",
    "Observation",
    "Operational",
    "Policy",
    "Prompt",
    "PromptTooLong",
    "Reply",
    "Request",
    "Reward",
    "RewardTerm",
    "Rollout",
    "Row",
    "RunResult",
    "Score",
    "Situation",
    "Stage",
    "StageFolder",
    "Store",
    "StoreReply",
    "Summary",
    "Task",
    "Teacher",
    "Tokens",
    "TrainingProgress",
    "Turn",
    "TurnView",
    "Usage",
    "Verb",
    "compare",
    "create",
    "derive_seed",
    "evaluate",
    "gather",
    "hookimpl",
    "open_run",
    "printable",
    "progress",
    "read_comparison",
    "read_episodes",
    "read_json",
    "read_reply",
    "read_text",
    "replacing_folder",
    "run",
    "say",
    "summarize",
    "unknown",
    "use",
    "use_plugin",
    "write_json",
    "write_reply",
    "write_text",
]
