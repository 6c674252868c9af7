import {Text} from 'ink';
import type {ReactNode} from 'react';
import {withFlags} from '../../api/define/command-line.js';
import {resolvePath} from '../../api/define/types.js';
import type {Inspection} from '../../api/inspect.js';
import {reshardCommand} from '../../api/reshard.js';
import type {Resuming} from '../../api/resume.js';
import {newRunName} from '../../api/shared/resuming.js';
import {type AllowableCode, allowableCodes} from '../../core/allow.js';
import {UsageError} from '../../core/errors.js';
import {limits} from '../../core/limits.js';
import {mention, rewordMentions} from '../../core/mentions.js';
import {grouped} from '../../core/text.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {TextPage} from '../components/page.js';
import {
	Instructions, Outcomes, Prerequisites, Readiness, ResumeView, copyFlagsKey,
} from '../components/resume-view.js';
import {Note, Notes} from '../components/text.js';
import {useScreen, useScreenState, useServices} from '../context.js';
import {useHeldInput} from '../hooks/input.js';
import type {Binding} from '../input/keymap.js';
import {lineOf, lineText} from '../input/line-editing.js';
import {
	BetterSaveNote, NoAdvice, ReshardResultScreen, isAnswerFor, useResuming,
} from '../screens/checkpoints/resume-screen.js';
import type {ActionTarget} from '../targets.js';
import {type FieldSettings, useCommandForm} from './command-form.js';
import {ExportForm} from './export-form.js';
import {type FormField, choiceField, useChoiceField} from './fields.js';
import {Form, type FormStep} from './form.js';
import {PlanDetails, PlanSummary, RankShares, RefusalNote} from './plan.js';
import type {Preview} from './preview.js';
import {placeIf, useAwaitedInspection, useOutputSettings} from './settings.js';

const dropWarning = 'The optimizer\'s moments will start fresh. '
	+ 'The result is not lossless: the run will not go on as it would have.';

/** Reads the checkpoint's metadata first, since the steps depend on its format and its trainer. */
export function ReshardWizard({target}: {target: ActionTarget}): ReactNode {
	const inspection = useAwaitedInspection(target.save);
	const asSaved = useResuming(target, undefined);
	const error = inspection.error ?? asSaved.error;
	useHeldInput(!asSaved.result && error === undefined);
	const title = `reshard ${target.label}`;
	if (inspection.result && asSaved.result) {
		return <ReshardSteps title={title} target={target} inspection={inspection.result} asSaved={asSaved.result}/>;
	}

	return (
		<TextPage title={title}>
			{error === undefined ? <Text dimColor>Reading the metadata…</Text> : <Note variant='error'>{error}</Note>}
		</TextPage>
	);
}

type Props = {title: string; target: ActionTarget; inspection: Inspection; asSaved: Resuming};

function ReshardSteps({title, target, inspection, asSaved}: Props): ReactNode {
	const services = useServices();
	const {save, label} = target;
	const {format, reshards_to: ownFormat, has_optimizer: hasOptimizer} = inspection;
	const canReshard = asSaved.can_reshard;
	const conversion = useConversion(target);
	const writes = canReshard || conversion.choice === 'sharded';
	const outputSettings = useOutputSettings([target]);
	const [allow, setAllow] = useScreenState<AllowableCode[]>('allow', []);

	const {fields, values, jobs, preview} = useCommandForm(reshardCommand, {
		fixed: {src: save.path, ...!canReshard && {to: 'sharded'}, ...allow.length > 0 && {allow}},
		initial: {asRun: 'yes'},
		settings(edited) {
			const size = worldSizeSettings(inspection, asSaved.saved_world_size);
			const name = newRunName(asSaved.step ?? undefined, edited.worldSize ?? size.suggestion);
			const {destination, others} = outputSettings(name, edited.dst);
			return {
				dst: destination,
				asRun: {place: 'main'},
				worldSize: size,
				to: {...placeIf(ownFormat !== 'sharded' && format !== 'energon'), unset: ownFormat ?? format},
				dropOptimizer: placeIf(hasOptimizer),
				replicas: {place: 'more'},
				...others,
			};
		},
		jobs(given) {
			const dst = resolvePath(given.dst!);
			const argv = jobArguments(reshardCommand, {...given, dst}, services.watch.options);
			return writes ? [{kind: 'reshard', subject: label, argv, reads: [save.path], destination: dst}] : [];
		},
	});

	const pick = (...names: string[]): FormField[] => names.flatMap(name => fields.filter(each => each.name === name));
	const worldSize = pick('worldSize')[0]!.problem === undefined ? String(values.worldSize).trim() : undefined;
	const answer = useResuming(target, worldSize);
	const advice = isAnswerFor(answer.result, worldSize) ? answer.result : undefined;
	const isLeftAsItIs = advice !== undefined && (advice.ready || !writes);
	const toSharded = writes && values.to === 'sharded';
	const answerView = isLeftAsItIs
		? <><ResumeView advice={advice} subject={label}/>{toSharded && <RefusalNote preview={preview}/>}</>
		: <WhyReshard advice={advice} error={answer.error} label={label} preview={preview} toSharded={toSharded}/>;
	const first: FormStep = {
		name: 'Resuming',
		fields: [...pick('worldSize', 'to'), ...canReshard ? [] : [conversion.field]],
		keys: [!writes && conversion.leaveKey, isLeftAsItIs && copyFlagsKey(services, advice)],
		content: <><BetterSaveNote target={target}/>{answerView}</>,
	};

	const lossField = acceptLossesField(preview, allow, setAllow);
	const optimizerFields = [...lossField ? [lossField] : [], ...pick('dropOptimizer')];
	const earlierFields = new Set([...first.fields, ...optimizerFields, ...lossField ? pick('allow') : []]);
	const isDropped = values.dropOptimizer === true;
	const later: FormStep[] = [
		{
			name: 'Optimizer',
			fields: optimizerFields,
			content: <OptimizerNotes preview={preview} hasOptimizer={hasOptimizer} isDropped={isDropped}/>,
		},
		{
			name: 'Destination',
			fields: fields.filter(field => !earlierFields.has(field)),
			content: <PlanSummary preview={preview}/>,
		},
		{
			name: 'Review',
			fields: [],
			keys: [copyFlagsKey(services, plannedAdvice(preview))],
			content: <Review preview={preview}/>,
		},
	];

	function onStart(jobId: number): void {
		services.store.open(<ReshardResultScreen title={title} jobId={jobId}/>);
	}

	const steps = writes ? [first, ...later] : [first];
	return <Form title={title} steps={steps} jobs={jobs} preview={preview} onStart={onStart}/>;
}

type WhyProps = {advice?: Resuming; error?: string; label: string; preview: Preview; toSharded: boolean};

/** The commands are left out, since the wizard is about to do that work. */
function WhyReshard({advice, error, label, preview, toSharded}: WhyProps): ReactNode {
	if (!advice) {
		return <NoAdvice error={error}/>;
	}

	const asField = (name: string, value?: string) =>
		({allow: `"Allow: ${value}"`, dropOptimizer: '"Drop optimizer"'})[name];
	const first = advice.first.map(step => ({...step, command: null, reason: rewordMentions(step.reason, asField)}));
	return (
		<>
			<Readiness advice={advice} subject={label}/>
			<Prerequisites advice={{...advice, first}}/>
			<RankShares preview={preview}/>
			{toSharded ? <RefusalNote preview={preview}/> : <Outcomes advice={advice}/>}
		</>
	);
}

type OptimizerProps = {preview: Preview; hasOptimizer: boolean; isDropped: boolean};

function OptimizerNotes({preview, hasOptimizer, isDropped}: OptimizerProps): ReactNode {
	const isExact = plannedAdvice(preview)?.components.optimizer === 'exact';
	return (
		<>
			{!hasOptimizer && <Text>It holds no optimizer state.</Text>}
			{isExact && <Note variant='success'>The optimizer state is carried over exactly.</Note>}
			{isDropped && <Note variant='warning'>{dropWarning}</Note>}
			<RefusalNote preview={preview}/>
			<Notes variant='warning' messages={preview.plan?.losses?.map(({message}) => message)}/>
		</>
	);
}

const plannedAdvice = ({isLoading, plan}: Preview) => isLoading ? undefined : plan?.resume;

function Review({preview}: {preview: Preview}): ReactNode {
	const advice = plannedAdvice(preview);
	return (
		<>
			{advice && <Outcomes advice={advice}/>}
			<PlanSummary preview={preview}/>
			{advice && <><Prerequisites advice={advice}/><Instructions advice={advice}/></>}
			<Notes variant='info' messages={advice?.notes.map(note => withFlags(note))}/>
			<PlanDetails preview={preview}/>
		</>
	);
}

/** Suggests half the saved size. Where only some sizes are valid, they are the choices. */
function worldSizeSettings({valid_world_sizes: valid = []}: Inspection, saved: number | null): FieldSettings {
	const half = saved !== null && saved > 1 ? Math.ceil(saved / 2) : 2;
	if (valid.length === 0) {
		return {suggestion: String(half), check: checkWorldSize};
	}

	const choices = new Map(valid.map(size => [String(size), undefined]));
	return {suggestion: String(valid.findLast(size => size <= half) ?? valid[0]), choices};
}

function checkWorldSize(text: string): void {
	if (!/^[1-9]\d*$/.test(text) || Number(text) > limits.worldSize) {
		throw new UsageError(`It must be a whole number from 1 to ${grouped(limits.worldSize)}.`);
	}
}

/** One refusal may name several codes to allow, and a field of the command's own option could take only one. */
function acceptLossesField(preview: Preview, allow: AllowableCode[], setAllow: (codes: AllowableCode[]) => void) {
	const refused = allowableCodes.filter(code => preview.lastRefusal?.includes(mention('allow', code)));
	if (allow.length + refused.length === 0) {
		return undefined;
	}

	const codes = allow.length > 0 ? allow : refused;
	const all = codes.join(' and ');
	const base = {name: 'accept', label: 'Allow', hint: 'Reshard in spite of what is said below.'};
	return choiceField(base, new Map([['nothing', undefined], [all, undefined]]), {
		entry: {line: lineOf(allow.length > 0 ? all : 'nothing')},
		setEntry({line}) {
			setAllow(lineText(line) === all ? codes : []);
		},
	});
}

/** A save that has no ranks, or that is re-cut as it loads, is offered the conversions that do help. */
function useConversion(target: ActionTarget): {field: FormField; choice: string; leaveKey: Binding} {
	const {store} = useServices();
	const {close} = useScreen();
	const [field, choice] = useChoiceField('Convert to', {
		nothing: 'Leaves the wizard.',
		hf: 'A Hugging Face model, for transformers and for serving.',
		torch: 'One state dict, as torch.save writes it.',
		sharded: 'One file for each rank, with a SHA-256, for the FSDP2 example.',
	});
	const leaveKey: Binding = {
		keys: ['enter'],
		help: 'leave the wizard, or go on to the export',
		hint: choice === 'nothing' ? 'leave' : 'export',
		isEssential: true,
		run() {
			close();
			if (choice === 'hf' || choice === 'torch') {
				store.open(<ExportForm targets={[target]} format={choice}/>);
			}
		},
	};
	return {field, choice, leaveKey};
}
