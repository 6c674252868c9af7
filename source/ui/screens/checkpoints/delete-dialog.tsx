import {Text} from 'ink';
import type {ReactNode} from 'react';
import {formatSize, plural} from '../../../core/text.js';
import {deleteArguments} from '../../../watch/jobs/command-line.js';
import {Dialog} from '../../components/dialog.js';
import {Page, TextPage} from '../../components/page.js';
import {Note, Notes, Paragraph} from '../../components/text.js';
import {useServices} from '../../context.js';
import {useCommand} from '../../hooks/loading.js';
import {useSnapshot} from '../../hooks/snapshot.js';
import {type PrunePlan, prunePlanSchema} from '../../results.js';
import type {ActionTarget} from '../../targets.js';
import {styles} from '../../theme.js';

/** Shows what prune would delete of these checkpoints of one run, and why it would keep the rest. Then it asks. */
export function DeleteDialog({targets}: {targets: ActionTarget[]}): ReactNode {
	const {store, watch} = useServices();
	const {root, resume, name: runName} = targets[0]!.run;
	const isSweep = useSnapshot(snapshot => snapshot.isSweep);
	const names = targets.map(({save}) => save.name);
	const words = deleteArguments({root, names}, watch.options);
	// With no verified save to keep, prune first reads one.
	const {result: plan, error} = useCommand({words, schema: prunePlanSchema, isUrgent: resume !== undefined});

	if (!plan && error === undefined) {
		return <Page isDialog title='delete'><Text dimColor>◌ checking what must be kept…</Text></Page>;
	}

	if (!plan) {
		return <TextPage title='delete'><Note variant='error'>{error!}</Note></TextPage>;
	}

	const spared = plan.kept.filter(({name}) => names.includes(name));
	const kept = spared.map(({name, reason}) => `${name} is kept: ${reason}.`);
	const reasons = <><Notes variant='warning' messages={kept}/><Notes variant='info' messages={plan.warnings}/></>;
	if (plan.deleted.length === 0) {
		return <TextPage title='delete'><Text bold>Nothing can be deleted.</Text>{reasons}</TextPage>;
	}

	const doomed = plan.deleted.map(({name}) => name);
	const subject = doomed.length === 1 ? doomed[0]! : plural(doomed.length, 'checkpoint');
	const question = `Delete ${subject}${isSweep ? ` from ${runName}` : ''}? This cannot be undone.`;

	function start(): void {
		const argv = deleteArguments({root, names: doomed, yes: true}, watch.options);
		void watch.addJob({kind: 'delete', subject, argv, reads: []}).ended.then(watch.rescan);
		store.clearMarks();
	}

	return (
		<Dialog title='delete' question={question} action='Delete' onConfirm={start}>
			{plan.deleted.map(decision => (
				<Paragraph key={decision.name} bullet='✖' style={styles.bad}>
					{describeLoss(decision, targets)}
				</Paragraph>
			))}
			{reasons}
		</Dialog>
	);
}

function describeLoss({name, companions, bytes, status}: PrunePlan['deleted'][number], targets: ActionTarget[]): string {
	const target = targets.find(({save}) => save.name === name);
	const extent = target?.save.isLink ? 'only the link' : formatSize(bytes);
	const pinNote = target?.pin === 'kept' ? '; its pinned copy stays' : '';
	return `${[name, ...companions].join(', ')}: ${extent}, ${status}${pinNote}`;
}
