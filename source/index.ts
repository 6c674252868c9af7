// The library. Each command is a function that takes its arguments in order and then its options, and resolves to
// what `--json` prints. It prints nothing, and leaves signals, the exit status and `process.env` alone.
import {averageCommand} from './api/average.js';
import {consolidateCommand} from './api/consolidate.js';
import type {Command} from './api/define/command.js';
import {type LibraryFunction, libraryFunction} from './api/define/library.js';
import {diffCommand} from './api/diff.js';
import {exportCommand} from './api/export.js';
import {finishCommand} from './api/finish.js';
import {historyCommand} from './api/history.js';
import {inspectCommand} from './api/inspect.js';
import {latestCommand} from './api/latest.js';
import {listCommand} from './api/list.js';
import {mergeCommand} from './api/merge.js';
import {metricCommand} from './api/metric.js';
import {pinCommand} from './api/pin.js';
import {pruneCommand} from './api/prune.js';
import {redistCommand} from './api/redist.js';
import {reshardCommand} from './api/reshard.js';
import {restoreCommand} from './api/restore.js';
import {resumeCommand} from './api/resume.js';
import {runPartCommand} from './api/run-part.js';
import {runsCommand} from './api/runs.js';
import {statusCommand} from './api/status.js';
import {toSafetensorsCommand} from './api/to-safetensors.js';
import {verifyCommand} from './api/verify.js';
import {loadAllCommands} from './cli/commands/index.js';
import {watchCommand} from './watch/command.js';

const functionOf = <Definition extends Command>(command: Definition): LibraryFunction<Definition> =>
	libraryFunction(command, loadAllCommands);

export const watch = functionOf(watchCommand);
export const list = functionOf(listCommand);
export const latest = functionOf(latestCommand);
export const resume = functionOf(resumeCommand);
export const status = functionOf(statusCommand);
export const runs = functionOf(runsCommand);
export const history = functionOf(historyCommand);
export const metric = functionOf(metricCommand);
export const inspect = functionOf(inspectCommand);
export const verify = functionOf(verifyCommand);
export const exportModel = functionOf(exportCommand);
export const reshard = functionOf(reshardCommand);
export const average = functionOf(averageCommand);
export const merge = functionOf(mergeCommand);
export const diff = functionOf(diffCommand);
export const consolidate = functionOf(consolidateCommand);
export const redist = functionOf(redistCommand);
export const toSafetensors = functionOf(toSafetensorsCommand);
export const pin = functionOf(pinCommand);
export const restore = functionOf(restoreCommand);
export const prune = functionOf(pruneCommand);
export const runPart = functionOf(runPartCommand);
export const finish = functionOf(finishCommand);

export {UserError as CkptopError} from './core/errors.js';
export type {ErrorCode} from './core/error-codes.js';
export type {CallOptions} from './api/define/invoke.js';
export type {LibraryOptions} from './api/define/library.js';
export type {Launched, ResultOf} from './api/define/command.js';
export type {SaveResult} from './api/list.js';
export type {Progress} from './engine/control.js';
export type {WatchEvent} from './watch/event-log.js';
