"""The `train` stage."""

from functools import partial
from typing import Any

from causalturn.auditing.findings import Audit
from causalturn.auditing.oscillation import get_oscillation_warning
from causalturn.data.pool import read_pool
from causalturn.experiments import version1
from causalturn.experiments.language import check_adapter_language
from causalturn.experiments.run_context import RunContext
from causalturn.experiments.run_directory import SynthResult
from causalturn.experiments.stage_keys import build_train_key
from causalturn.models.adapter_record import (
    ADAPTER_RECORD,
    AdapterRecord,
    read_adapter_record,
    read_policy,
    resolve_adapter_directory,
    write_policy,
)
from causalturn.reporting.audit import format_audit_headline, format_finding
from causalturn.training.config import TrainingJob
from causalturn.training.trainer import train
from causalturn.utils import distributed
from causalturn.utils.errors import InputError
from causalturn.utils.logging import log_message


def check_start_adapter(context: RunContext) -> None:
    """Raise `InputError` if `model.start` is for another language, or was trained on evaluated data."""
    if start := context.config.model.start:
        check_adapter_language(context.config, directory := resolve_adapter_directory(start))
        if overlap := context.describe_overlap(read_adapter_record(directory).training_data):
            raise InputError(f"model.start was trained on {overlap}: evaluate on other data")


def run_train(context: RunContext, pool: SynthResult, audit: Audit) -> AdapterRecord:
    """Train the adapter, or resume from its checkpoint. A change to the policy alone needs no training."""
    config, directory = context.config, context.directory
    _check_audit(context, audit)
    policy = config.resolve_initial_policy()
    key = distributed.run_on_main_process(lambda: build_train_key(config, pool.fingerprint, policy))
    change = directory.find_change("train", key, partial(version1.matches_train_key, context, pool.fingerprint))
    if directory.skip_if_done("train", change):
        _update_policy(context)
        return read_adapter_record(directory.trained_directory)
    if change:
        directory.check_replaceable(change, "train", "forecast", "eval")
        directory.discard("train", "forecast", "eval")

    job = TrainingJob(
        config.seed, config.model, config.train, policy, config.model_dump(mode="json"), context.callbacks
    )
    probe = context.train_probes.score_engine if context.train_probes else None
    with directory.write_stage("train", key):
        examples, training_directory = read_pool(directory.pool_directory), directory.path / "training"
        train(job, examples, training_directory, directory.trained_directory, probe, get_oscillation_warning)
        distributed.run_on_main_process(lambda: _record_training_data(context, pool))
        directory.update(trained_policy=policy)
    log_message(f"train: adapter in {directory.trained_directory}")
    return read_adapter_record(directory.trained_directory)


def get_policy_changes(context: RunContext) -> dict[str, Any]:
    """Return the policy settings whose configured value differs from the one that `train` stored in the adapter."""
    trained_policy = context.directory.record.trained_policy
    previous = trained_policy.model_dump() if trained_policy else {}
    current = context.config.resolve_initial_policy().model_dump()
    return {name: value for name, value in current.items() if value != previous.get(name, value)}


def _check_audit(context: RunContext, audit: Audit) -> None:
    if audit.leaks and not context.config.study_of_leaks:
        raise InputError(
            f"the audit found a {format_finding(audit.leaks[0])}. {audit.leaks[0].repair} For examples, run "
            f"causalturn audit {context.directory.path}; to train on this pool anyway, set study_of_leaks=true"
        )
    for line in (format_audit_headline(audit), *map(format_finding, audit.findings)):
        log_message(f"audit: {line}")


def _record_training_data(context: RunContext, pool: SynthResult) -> None:
    training_data, path = pool.training_data, context.directory.trained_directory / ADAPTER_RECORD
    if start := context.config.model.start:
        training_data = training_data.merge(read_adapter_record(resolve_adapter_directory(start)).training_data)
    AdapterRecord.read(path).model_copy(update={"training_data": training_data}).write(path)


def _update_policy(context: RunContext) -> None:
    directory = context.directory
    if not (changes := get_policy_changes(context)):
        return
    stored_policy = distributed.run_on_main_process(lambda: read_policy(directory.trained_directory))
    policy = stored_policy.copy_with(**changes)
    if policy.model_dump() != stored_policy.model_dump():
        directory.check_replaceable(f"policy.{min(changes)} changed", "eval")
        directory.discard("eval")
        distributed.run_on_main_process(lambda: write_policy(directory.trained_directory, policy))
        log_message(f"train: updated the adapter's {', '.join(changes)}")
    directory.update(trained_policy=context.config.resolve_initial_policy())
