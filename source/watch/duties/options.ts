// The options of `watch` that give it duties.
import {averageCommand} from '../../api/average.js';
import {
	type OptionDefinition, type OptionTable, type Resolved, generalOptions, optionGroup,
} from '../../api/define/command.js';
import {types} from '../../api/define/types.js';
import {exportCommand} from '../../api/export.js';
import {pruneCommand} from '../../api/prune.js';
import {guardOptions, metricOptions, readOptions, runOptions} from '../../api/shared/options.js';
import {mention} from '../../core/mentions.js';

export const shellCommands = {type: types.list(types.text, 'repeated'), placeholder: 'command'} as const;

const {keepLast, keepEvery, keepBest, series, leaveUnknown, freePinned} = pruneCommand.options;

export const dutyOptions = {
	...optionGroup('Duties', {
		autoExport: {type: types.path, help: 'export each good checkpoint into this directory, once'},
		onOk: {...shellCommands, help: 'run this shell command once for each good checkpoint; see $CKPTOP_PATH'},
		pinEvery: {type: types.count, placeholder: 'steps', help: 'pin each good one whose step is a multiple of this'},
		pinBest: {type: types.count, placeholder: 'k', help: 'keep the best K so far pinned, by the run\'s metric'},
		pinOnTrouble: {type: types.switch, help: 'pin the last good one when an alert says that the run went wrong'},
		autoAverage: {
			type: types.path,
			needs: ['averageLast'],
			isRequest: true,
			help: 'keep the average of the last good ones here',
		},
		averageLast: {type: types.count, placeholder: 'k', needs: ['autoAverage'], help: 'how many to average'},
		prune: {
			type: types.switch,
			needs: ['keepLast', 'keepEvery', 'keepBest'],
			isRequest: true,
			help: 'prune after each good one',
		},
		once: {type: types.switch, help: 'do all that is owed and exit, with 1 if something failed'},
		retryFailed: {type: types.switch, help: 'run the hooks again that have failed before'},
		maxHeld: {type: types.size, help: 'hold at most this much that the trainer has rotated away, as under a quota'},
	}),
	...optionGroup(
		`Pruning, with ${mention('prune')}`,
		needing({keepLast, keepEvery, keepBest, series, leaveUnknown, freePinned}, () => ['prune']),
	),
};

export type DutyOptions = Resolved<typeof dutyOptions>;

/** The watcher has the groups as options of its own. It picks the saves, replaces no export, and awaits each. */
const notForWatch = {
	...readOptions,
	...guardOptions,
	...generalOptions,
	...metricOptions,
	...runOptions,
	latest: true,
	best: true,
	pins: true,
	src: true,
	dst: true,
	manifest: true,
	dryRun: true,
	overwrite: true,
	verify: true,
	detach: true,
	savePlan: true,
};

const ofExport = Object.entries(exportCommand.options).filter(([name]) => !(name in notForWatch));

/** Every other option of `export`. An automatic average takes them too. */
export const exportOptions = optionGroup(`Export, with ${mention('autoExport')} or ${mention('autoAverage')}`, needing(
	Object.fromEntries(ofExport) as Omit<typeof exportCommand.options, keyof typeof notForWatch>,
	name => name in averageCommand.options ? ['autoExport', 'autoAverage'] : ['autoExport'],
));

function needing<Table extends OptionTable>(options: Table, ownersOf: (name: string) => string[]): Table {
	return Object.fromEntries(Object.entries<OptionDefinition>(options)
		.map(([name, option]) => [name, {...option, needs: option.needs ?? ownersOf(name)}])) as OptionTable as Table;
}

export function hasDuties(options: DutyOptions): boolean {
	const {autoExport, onOk, pinEvery, pinBest, pinOnTrouble, autoAverage, prune} = options;
	return [autoExport, onOk, pinEvery, pinBest, pinOnTrouble, autoAverage, prune].some(Boolean);
}
