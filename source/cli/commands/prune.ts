import {pruneCommand} from '../../api/prune.js';
import {UserError} from '../../core/errors.js';
import {formatSize, listSome, plural} from '../../core/text.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...pruneCommand,
	lines({deleted, kept, order, to_verify, bytes, dry_run, logs}, {keepBest}) {
		const saves = new Map([...deleted, ...kept].map(save => [save.name, save]));
		const cells = order.map(name => saves.get(name)!).map(({name, companions, bytes, reason}) => [
			reason === undefined ? 'delete' : 'keep',
			[name, ...companions].join(' + '),
			formatSize(bytes),
			reason ?? '',
		]);
		const total = `${plural(deleted.length, 'checkpoint')}, ${formatSize(bytes)}`;
		const proof = to_verify.length > 0
			? ` It will first verify ${listSome(to_verify)}, and keep more if one fails.`
			: '';
		const offer = deleted.length > 0 ? ` Add --yes to do it.${proof}` : '';
		const usesLogs = keepBest !== undefined && logs.length > 0;
		const source = usesLogs ? [`Logged scores are from ${listSome(logs, 2)}.`] : [];
		return [...columns(cells, [2]), ...source, dry_run ? `Would delete ${total}.${offer}` : `Deleted ${total}.`];
	},
	exitStatus({kept, failed}, {only}, output) {
		// The result is the one JSON object, and already has these reasons.
		const spared = only ? kept : [];
		const lines = [
			...spared.map(({name, reason}) => `${name} was not deleted: ${reason}.`),
			...failed.map(({path, message}) => `${path} was not pruned. ${message}`),
		];
		if (lines.length > 0) {
			output.failure(new UserError('protected', lines.join('\n'), {names: spared.map(({name}) => name)}), false);
		}

		return lines.length > 0 ? 1 : 0;
	},
});
