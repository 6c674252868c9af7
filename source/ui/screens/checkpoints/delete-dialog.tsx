import {Text} from 'ink';
import type {ReactNode} from 'react';
import {type PrunedSave, pruneCommand} from '../../../api/prune.js';
import {formatSize, listSome, plural} from '../../../core/text.js';
import {jobArguments} from '../../../watch/jobs/arguments.js';
import {Dialog} from '../../components/dialog.js';
import {whyKept} from '../../components/job-status.js';
import {Page, TextPage} from '../../components/page.js';
import {Note, Notes, Paragraph} from '../../components/text.js';
import {useServices} from '../../context.js';
import {useCommand} from '../../hooks/loading.js';
import {useRunLabels} from '../../hooks/snapshot.js';
import {type ActionTarget, optionsForRun} from '../../targets.js';
import {styles} from '../../theme.js';

/** Shows what prune would delete of these checkpoints of one run, and why it would keep the rest. Then it asks. */
export function DeleteDialog({targets}: {targets: ActionTarget[]}): ReactNode {
	const {store, watch} = useServices();
	const {root, name: runName} = targets[0]!.run;
	const runLabel = useRunLabels().get(root);
	const isSweep = runLabel !== undefined;
	const names = targets.map(({save}) => save.name);
	const {logs} = optionsForRun(watch.options, targets[0]!.run);
	const {result: plan, error} = useCommand(pruneCommand, {dir: root, only: names, logs});

	if (!plan && error === undefined) {
		return <Page isDialog title='delete'><Text dimColor>◌ checking what must be kept…</Text></Page>;
	}

	if (!plan) {
		return <TextPage title='delete'><Note variant='error'>{error!}</Note></TextPage>;
	}

	const kept = whyKept(plan, names);
	const reasons = <><Notes variant='warning' messages={kept}/><Notes variant='info' messages={plan.warnings}/></>;
	if (plan.deleted.length === 0) {
		return <TextPage title='delete'><Text bold>Nothing can be deleted.</Text>{reasons}</TextPage>;
	}

	const doomed = plan.deleted.map(({name}) => name);
	const subject = doomed.length === 1 ? doomed[0]! : plural(doomed.length, 'checkpoint');
	const question = `Delete ${subject}${isSweep ? ` from ${runName}` : ''}? This cannot be undone.`;

	function start(): void {
		const argv = jobArguments(pruneCommand, {dir: root, only: doomed, yes: true, logs}, watch.options);
		watch.addJob({kind: 'delete', subject: isSweep ? `${runLabel}/${subject}` : subject, argv, reads: []});
		store.clearMarks();
	}

	return (
		<Dialog title='delete' question={question} action='Delete' onConfirm={start}>
			{plan.deleted.map(decision => (
				<Paragraph key={decision.name} bullet='-' style={styles.bad}>
					{describeLoss(decision, targets)}
				</Paragraph>
			))}
			{reasons}
			{plan.to_verify.length > 0 && <Note variant='info'>{describeProof(plan.to_verify)}</Note>}
		</Dialog>
	);
}

const describeProof = (names: string[]): string =>
	`It first reads ${listSome(names)} again, and keeps more if that fails to verify.`;

function describeLoss({name, companions, bytes, status}: PrunedSave, targets: ActionTarget[]): string {
	const target = targets.find(({save}) => save.name === name);
	const extent = target?.save.isLink ? 'only the link' : formatSize(bytes);
	const pinNote = target?.pin === 'kept' ? '; its pinned copy stays' : '';
	return `${[name, ...companions].join(', ')}: ${extent}, ${status}${pinNote}`;
}
