import {Box, Text} from 'ink';
import {type ReactNode, useEffect} from 'react';
import {flagOf} from '../../api/define/command-line.js';
import {plural} from '../../core/text.js';
import {statAsync} from '../../storage/async-files.js';
import {Dialog} from '../components/dialog.js';
import {copyKey} from '../components/job-status.js';
import {Page} from '../components/page.js';
import {ScrollView, useScroll} from '../components/scroll-view.js';
import {Note, Paragraph} from '../components/text.js';
import {useScreen, useScreenState, useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import type {Keymap} from '../input/keymap.js';
import {styles} from '../theme.js';
import {FieldList, roomForFields} from './field-list.js';
import {type FormField, firstProblem} from './fields.js';
import type {FormJob, Preview} from './preview.js';

export type FormStep = {
	name?: string;
	/** Shown above the fields. */
	lead?: ReactNode;
	fields: FormField[];
	/** Shown below the fields, while they are valid. */
	content: ReactNode;
	/** These come before the form's own, so one of them may take Enter. */
	keys?: Keymap;
};

type Props = {
	title: string;
	/** A form has one step, and a wizard several. */
	steps: FormStep[];
	/** What Enter starts on the last step. */
	jobs: FormJob[];
	/** That of the first job. */
	preview: Preview;
	/** Gets the id of each job that has been queued, once the form has closed. */
	onStart?: (id: number) => void;
};

/** Fields above, and below them what the job would do. */
export function Form({title, steps, jobs, preview, onStart}: Props): ReactNode {
	const services = useServices();
	const layout = useLayout();
	const {hasBorders} = layout;
	const [stepIndex, setStepIndex] = useScreenState('step', 0);
	const [focusedName, setFocusedName] = useScreenState<string | undefined>('focus', undefined);
	const scroll = useScroll(`scroll ${stepIndex}`);
	const {start, cancelStart} = useStart({jobs, preview, onStart});

	const {lead, fields, content, keys = []} = steps[stepIndex]!;
	// By name, since fields come and go with the choices made.
	const focus = Math.max(0, fields.findIndex(({name}) => name === focusedName));
	const field = fields[focus];
	const problem = firstProblem(fields);
	const isLast = stepIndex === steps.length - 1;
	const startHint = preview.refusal !== undefined && !preview.allowsStart ? 'try again' : 'start';

	function turn(step: number): void {
		setStepIndex(stepIndex + step);
		setFocusedName(undefined);
		cancelStart();
	}

	function next(): void {
		turn(1);
	}

	const [, pageKeys] = scroll.keymap;
	const moreHint = scroll.position === '' ? undefined : 'more';
	const keymap: Keymap = [
		...keys,
		{
			keys: ['enter'],
			help: isLast ? 'start the job' : 'go on',
			hint: isLast ? startHint : 'next',
			isEssential: true,
			disabled: problem,
			run: isLast ? start : next,
		},
		...fieldKeys(fields, focus, setFocusedName),
		{...pageKeys, keys: ['pagedown', 'pageup'], help: 'scroll the plan', hint: moreHint},
		jobs.length > 0 && isLast && copyKey(services, jobs),
		stepIndex > 0 && {
			keys: ['escape'],
			help: 'go back a step, keeping what was typed',
			hint: 'back',
			isEssential: true,
			run() {
				turn(-1);
			},
		},
	];

	const isWizard = steps.length > 1;
	const hiddenCount = fields.length - roomForFields(layout);
	const corner = [
		hiddenCount > 0 && `+${plural(hiddenCount, 'field')}`,
		isWizard && `${stepIndex + 1} of ${steps.length}`,
	];
	return (
		<Page
			title={title}
			corner={corner.filter(Boolean).join(' · ')}
			keymap={keymap}
			editor={field?.type === 'text' ? field.editor : undefined}
			mouse={scroll}
		>
			{isWizard && hasBorders && <Trail steps={steps} current={stepIndex}/>}
			{Boolean(lead) && <Box flexDirection='column' flexShrink={0} marginBottom={hasBorders ? 1 : 0}>{lead}</Box>}
			<FieldList fields={fields} focus={focus}/>
			<ScrollView scroll={scroll}>
				{problem === undefined ? content : <Note variant='error'>{problem}</Note>}
			</ScrollView>
		</Page>
	);
}

function fieldKeys(fields: FormField[], focus: number, focusOn: (name: string | undefined) => void): Keymap {
	const field = fields[focus];

	function moveFocus(key: string): void {
		const step = key === 'up' || key === 'shift+tab' ? -1 : 1;
		focusOn(fields[(focus + step + fields.length) % fields.length]?.name);
	}

	return [
		fields.length > 1 && {keys: ['up', 'down'], help: 'move between the fields', hint: 'field', run: moveFocus},
		field?.type === 'choice' && {
			keys: ['left', 'right', ' ', 'h', 'l'],
			help: 'change the choice',
			hint: 'change',
			run(key) {
				field.turn(key === 'left' || key === 'h' ? -1 : 1);
			},
		},
		{
			keys: ['tab', 'shift+tab'],
			help: 'complete a path, or move between the fields',
			hint: field?.type === 'text' && field.isPath ? 'complete' : undefined,
			run: moveFocus,
		},
	];
}

function Trail({steps, current}: {steps: FormStep[]; current: number}): ReactNode {
	return (
		<Box flexShrink={0} marginBottom={1}>
			{steps.map(({name}, index) => (
				<Text key={name} wrap='truncate'>
					{index > 0 && <Text dimColor> › </Text>}
					<Text {...(index === current ? styles.heading : styles.dim)}>{name}</Text>
				</Text>
			))}
		</Box>
	);
}

/**
Starts a form's jobs, and closes the form. If the dry run is still under way, `start` waits for it. Editing the form
cancels that wait.
*/
function useStart({jobs, preview, onStart}: Omit<Props, 'title' | 'steps'>) {
	const {store, watch, input} = useServices();
	const {isActive, close} = useScreen();
	const [awaited, setAwaited] = useScreenState<string | undefined>('awaitedCommand', undefined);
	const command = JSON.stringify(preview.words);

	function addJobs(): void {
		close();
		store.clearMarks();
		for (const {destination: _, ...request} of jobs) {
			const {id} = watch.addJob(request);
			onStart?.(id);
		}
	}

	async function confirmOverwrite(): Promise<void> {
		const release = input.hold();
		const existing = await existingDestinations(jobs);
		if (!release()) {
			return;
		}

		if (existing.length === 0) {
			addJobs();
			return;
		}

		store.open((
			<Dialog
				title='overwrite'
				question='Replace what is there? This cannot be undone.'
				action='Overwrite'
				onConfirm={addJobs}
			>
				{existing.map(destination => <Paragraph key={destination}>{destination}</Paragraph>)}
			</Dialog>
		));
	}

	function startNow(): void {
		if (jobs.some(({argv}) => argv.includes(flagOf('overwrite')))) {
			void confirmOverwrite();
		} else {
			addJobs();
		}
	}

	useEffect(() => {
		if (awaited !== undefined && (awaited !== command || !preview.isLoading)) {
			setAwaited(undefined);
			if (awaited === command && preview.allowsStart && isActive) {
				startNow();
			}
		}
	});

	return {
		start() {
			if (preview.allowsStart) {
				startNow();
				return;
			}

			// The cause of a refusal may have been put right in another pane.
			if (preview.refusal !== undefined) {
				preview.retry();
			}

			setAwaited(command);
		},
		cancelStart() {
			setAwaited(undefined);
		},
	};
}

async function existingDestinations(jobs: FormJob[]): Promise<string[]> {
	const found = await Promise.all(jobs.map(async ({destination}) => {
		// If the stat fails, assume that it exists, and ask.
		const stats = await statAsync(destination, {followsLinks: false}).catch(() => true);
		return stats === undefined ? [] : [destination];
	}));
	return found.flat();
}
