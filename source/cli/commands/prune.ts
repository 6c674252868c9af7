import {pruneCommand} from '../../api/prune.js';
import {UserError} from '../../core/errors.js';
import {formatSize, listSome, plural} from '../../core/text.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...pruneCommand,
	lines({deleted, kept, order, to_verify, bytes, dry_run}) {
		const saves = new Map([...deleted, ...kept].map(save => [save.name, save]));
		const cells = order.map(name => saves.get(name)!).map(({name, companions, bytes, reason}) =>
			[reason === undefined ? 'delete' : 'keep', [name, ...companions].join(' + '), formatSize(bytes), reason ?? '']);
		const total = `${plural(deleted.length, 'checkpoint')}, ${formatSize(bytes)}`;
		const proof = to_verify.length > 0 ? ` That first reads ${listSome(to_verify)}, and keeps more if one fails.` : '';
		const offer = deleted.length > 0 ? ` Add --yes to do it.${proof}` : '';
		return [...columns(cells, [2]), dry_run ? `Would delete ${total}.${offer}` : `Deleted ${total}.`];
	},
	exitStatus({kept}, {only}, output) {
		if (!only || kept.length === 0) {
			return 0;
		}

		// The result is the one JSON object, and already has these reasons.
		const lines = kept.map(({name, reason}) => `${name} was not deleted: ${reason}.`);
		output.failure(new UserError('protected', lines.join('\n'), {names: kept.map(({name}) => name)}), false);
		return 1;
	},
});
