import {Text} from 'ink';
import type {ReactNode} from 'react';
import {type Resuming, resumeCommand} from '../../../api/resume.js';
import {adviseAgainst} from '../../../runs/wording.js';
import type {Job} from '../../../watch/jobs/job.js';
import {JobProgress, writerResultOf} from '../../components/job-status.js';
import {Page, TextPage} from '../../components/page.js';
import {ResumeView, copyFlagsKey} from '../../components/resume-view.js';
import {ScrollView, useScroll} from '../../components/scroll-view.js';
import {Note, Notes, Paragraph} from '../../components/text.js';
import {useScreenState, useServices} from '../../context.js';
import {FieldList} from '../../forms/field-list.js';
import {type FieldEntry, textField} from '../../forms/fields.js';
import {type CommandAnswer, useCommand} from '../../hooks/loading.js';
import {useCurrentTarget, useJob} from '../../hooks/snapshot.js';
import {lineOf, lineText} from '../../input/line-editing.js';
import {type ActionTarget, lastGoodOf} from '../../targets.js';

/** The watcher verifies the save, so this takes its verdict, and reads only metadata. */
export function useResuming(target: ActionTarget, worldSize: string | undefined): CommandAnswer<Resuming> {
	const {save, status} = useCurrentTarget(target);
	// Where verdicts cannot be stored, a save that has failed would pass for unchecked.
	const quick = (save.verdict?.status ?? 'ok') === 'ok';
	return useCommand(resumeCommand, {src: save.path, worldSize, quick}, `${status} ${save.fileSummary?.stamp}`);
}

/** Whether the answer is that for this size, and not one that is left from the size before. */
export function isAnswerFor(advice: Resuming | undefined, worldSize: string | undefined): advice is Resuming {
	return advice !== undefined && String(advice.world_size) === (worldSize ?? String(advice.saved_world_size));
}

export function NoAdvice({error}: {error: string | undefined}): ReactNode {
	return error === undefined ? <Text dimColor>◌ planning…</Text> : <Note variant='error'>{error}</Note>;
}

/** That the trainer can load a save does not make it the one to take. */
export function BetterSaveNote({target}: {target: ActionTarget}): ReactNode {
	const current = useCurrentTarget(target);
	const advice = adviseAgainst(current, lastGoodOf(current.run, current.trouble));
	return advice !== undefined && <Note variant='warning'>{advice}</Note>;
}

/** How to resume from a checkpoint, at the world size that the user types. */
export function ResumeScreen({target}: {target: ActionTarget}): ReactNode {
	const services = useServices();
	const scroll = useScroll();
	const [entry, setEntry] = useScreenState<FieldEntry>('size', {line: lineOf('')});
	const worldSize = lineText(entry.line).replace(/^0+(?=\d)/, '') || undefined;
	const {result, error} = useResuming(target, worldSize);
	const advice = isAnswerFor(result, worldSize) ? result : undefined;
	const base = {name: 'size', label: 'World size', hint: 'The number of ranks.', placeholder: 'as saved'};
	const field = textField({...base, isPath: false, isSelected: false}, {entry, setEntry}, services.input);

	return (
		<Page
			title={`resume ${target.label}`}
			corner={scroll.position}
			keymap={[copyFlagsKey(services, advice), ...scroll.keymap]}
			editor={field.type === 'text' ? field.editor : undefined}
			mouse={scroll}
		>
			<FieldList fields={[field]} focus={0}/>
			<ScrollView scroll={scroll}>
				<BetterSaveNote target={target}/>
				{advice ? <ResumeView advice={advice} subject={target.label}/> : <NoAdvice error={error}/>}
			</ScrollView>
		</Page>
	);
}

/** The wizard's last step: the reshard's progress, and then how to resume from it. */
export function ReshardResultScreen({title, jobId}: {title: string; jobId: Job['id']}): ReactNode {
	const services = useServices();
	const job = useJob(jobId);
	const advice = job?.state === 'done' ? writerResultOf(job)?.resume : undefined;
	return (
		<TextPage title={title} frameKeys={[copyFlagsKey(services, advice)]}>
			{advice ? <ResumeView advice={advice} subject={advice.path}/> : <JobProgress job={job}/>}
			<Notes variant='warning' messages={job?.warnings}/>
			{!advice && <Paragraph bullet=' '>The job goes on if you leave. J shows its result.</Paragraph>}
		</TextPage>
	);
}
