import {Text} from 'ink';
import type {ReactNode} from 'react';
import {reshardArguments} from '../../watch/jobs/command-line.js';
import {outputName} from '../../runs/save.js';
import {Note, Notes, Paragraph} from '../components/note.js';
import {TextPage} from '../components/page.js';
import {SmallTable} from '../components/small-table.js';
import {useHeldInput} from '../hooks/use-input-events.js';
import {useInspection} from '../hooks/use-inspection.js';
import {useServices} from '../hooks/use-services.js';
import type {Inspection} from '../results.js';
import type {Target} from '../targets.js';
import {useDcpStep} from './dcp-step.js';
import {firstProblem, useChoiceField} from './fields.js';
import {Form, type Step} from './form.js';
import {useOutputFields} from './output-fields.js';
import {CommandLine, PlanSummary, PlannedFiles, Refusal} from './plan.js';
import {RankShares} from './rank-shares.js';
import {type FormJob, usePreview} from './use-preview.js';
import {useWorldSizeFields} from './world-size-fields.js';

const dropWarning = 'The optimizer\'s moments will start fresh. '
	+ 'The result is not lossless: the run will not go on as it would have.';

/** Reads the checkpoint's metadata, since the steps depend on its format. Keys typed meanwhile act afterwards. */
export function ReshardWizard({target}: {target: Target}): ReactNode {
	const {result: inspection, error} = useInspection(target.save);
	const title = `reshard ${target.label}`;
	useHeldInput(!inspection && error === undefined);

	return inspection
		? <ReshardSteps title={title} target={target} inspection={inspection}/>
		: (
			<TextPage title={title}>
				{error === undefined && <Text dimColor>Reading the metadata…</Text>}
				{error !== undefined && <Note variant='error'>{error}</Note>}
			</TextPage>
		);
}

function ReshardSteps({title, target, inspection}: {title: string; target: Target; inspection: Inspection}): ReactNode {
	const {watch} = useServices();
	const {save, label} = target;
	const dcpStep = useDcpStep(target);
	const size = useWorldSizeFields(inspection);
	const dropsOptimizer = useChoiceField('Optimizer', [
		{label: 'keep', value: false, hint: 'Its state is cut again exactly, like the weights.'},
		{label: 'drop', value: true},
	]);
	const suffix = size.request.worldSize === undefined ? 'universal' : `ws${size.request.worldSize}`;
	const output = useOutputFields(`${outputName(save)}-${suffix}`, [target]);

	const request = {...output.request, ...size.request, source: save.path, dropOptimizer: dropsOptimizer.value};
	const argv = reshardArguments(request, watch.options);
	const job: FormJob = {kind: 'reshard', subject: label, argv, reads: [save.path], destination: request.destination};
	const preview = usePreview(firstProblem([...size.fields, output.destination]) === undefined ? job : undefined);

	const steps: Step[] = [
		{
			name: 'World size',
			fields: size.fields,
			content: (
				<>
					<Paragraph>{size.advice}</Paragraph>
					<Refusal preview={preview}/>
					<RankShares preview={preview}/>
				</>
			),
		},
		{
			name: 'Optimizer',
			fields: inspection.has_optimizer ? [dropsOptimizer] : [],
			content: (
				<>
					{!inspection.has_optimizer && <Text>It holds no optimizer state.</Text>}
					{dropsOptimizer.value && <Note variant='warning'>{dropWarning}</Note>}
					<Refusal preview={preview}/>
				</>
			),
		},
		{
			name: 'Destination',
			fields: [output.destination, ...output.lastFields],
			content: <PlanSummary preview={preview}/>,
		},
		{
			name: 'Review',
			fields: [],
			content: (
				<>
					<SmallTable titles={['component', 'result']} rows={Object.entries(preview.plan?.components ?? {})}/>
					<PlanSummary preview={preview}/>
					<Notes variant='info' messages={preview.plan?.notes}/>
					<CommandLine preview={preview}/>
					<PlannedFiles preview={preview}/>
				</>
			),
		},
	];

	const allSteps = inspection.format === 'dcp' ? [dcpStep, ...steps] : steps;
	return <Form title={title} steps={allSteps} jobs={[job]} preview={preview}/>;
}
