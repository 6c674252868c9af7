import type {ReactNode} from 'react';
import {resolvePath} from '../../api/define/types.js';
import {exportCommand} from '../../api/export.js';
import {plural} from '../../core/text.js';
import type {WriterName} from '../../models/writers/index.js';
import {outputName} from '../../runs/save.js';
import {join} from '../../storage/location.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {Paragraph} from '../components/text.js';
import {useServices} from '../context.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import {useCommandForm} from './command-form.js';
import {Form} from './form.js';
import {PlanDetails, PlanSummary} from './plan.js';
import {modelSettings, modelSuffix, useAwaitedInspection, useOutputSettings} from './settings.js';

/** With several checkpoints, the destination is the directory in which each gets one of its own. */
export function ExportForm({targets, format}: {targets: ActionTarget[]; format?: WriterName}): ReactNode {
	const {watch} = useServices();
	const first = targets[0]!;
	const isSingle = targets.length === 1;
	const {result: inspection, isRead} = useAwaitedInspection(first.save);
	const outputSettings = useOutputSettings(targets);

	const {fields, jobs, preview} = useCommandForm(exportCommand, {
		fixed: {src: first.save.path},
		initial: {to: format},
		settings(edited) {
			const name = isSingle ? outputName(first.save) + modelSuffix(edited) : '';
			const {destination, others} = outputSettings(name, edited.dst);
			return {dst: destination, dtype: {unset: 'as saved'}, ...modelSettings(inspection, edited), ...others};
		},
		jobs: values => (isRead ? targets : []).map(({save, run, label}) => {
			const ownFolder = [spansRuns(targets) ? run.name : '', outputName(save) + modelSuffix(values)];
			const dst = join(resolvePath(values.dst!), ...isSingle ? [] : ownFolder);
			const argv = jobArguments(exportCommand, {...values, src: save.path, dst}, watch.options);
			return {kind: 'export', subject: label, argv, reads: [save.path], destination: dst};
		}),
	});

	const content = (
		<>
			{!isSingle && <Paragraph>{`Each gets a directory of its own. The first, ${first.label}:`}</Paragraph>}
			<PlanSummary preview={preview}/>
			<PlanDetails preview={preview}/>
		</>
	);
	const title = `export ${isSingle ? first.label : plural(targets.length, 'checkpoint')}`;
	return <Form title={title} steps={[{fields, content}]} jobs={jobs} preview={preview}/>;
}
