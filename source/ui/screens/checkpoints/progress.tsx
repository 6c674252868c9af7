import {Box, Text} from 'ink';
import {type ReactNode, memo} from 'react';
import {formatDuration, plural} from '../../../core/text.js';
import type {RunProgress} from '../../../runs/progress.js';
import {formatAge, formatAgo, formatSpeed} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {useLayout} from '../../hooks/layout.js';
import {clockMilliseconds, useNow} from '../../hooks/snapshot.js';
import {type TextStyle, styles} from '../../theme.js';

type Wording = [label: string, value: string];

type Figure = {
	/** Where there are two lines, the first is about the training and the second about its saves. */
	line: 0 | 1;
	full: Wording;
	short?: Wording;
	/** When room is short, the figure with the highest is dropped first. */
	dropOrder: number;
	style?: TextStyle;
};

type Props = {progress: RunProgress; state: RunSnapshot['state']; isSilent: boolean};

const gap = 3;
const widthForOneLine = 150;
const heightForTwoLines = 20;

/** How far the run has come, whether it is alive, and what a crash would cost. What is not known is left out. */
export const ProgressLines = memo((props: Props): ReactNode => {
	const {width, height} = useLayout();
	const figures = figuresOf(props, useNow());
	const hasTwoLines = width < widthForOneLine && height >= heightForTwoLines && props.state !== 'finished';
	const lines = hasTwoLines ? [0, 1].map(index => figures.filter(({line}) => line === index)) : [figures];

	return lines.map((line, index) => line.length > 0 && (
		<Box key={index} height={1} flexShrink={0} paddingX={1} columnGap={gap}>
			{fit(line, width - 2).map(({full: [label, value], dropOrder, style}) => (
				<Text key={dropOrder} wrap='truncate'>
					{label !== '' && <Text dimColor>{label} </Text>}<Text {...style}>{value}</Text>
				</Text>
			))}
		</Box>
	));
});

/** Shortens the wording, and then drops figures, until the rest fit. */
function fit(figures: Figure[], width: number): Figure[] {
	const fits = (some: Figure[]): boolean =>
		some.reduce((sum, {full}) => sum + full.join(' ').trim().length + gap, -gap) <= width;
	const shortened = figures.map(figure => ({...figure, full: figure.short ?? figure.full}));
	const byImportance = shortened.toSorted((a, b) => a.dropOrder - b.dropOrder);
	const fewer = figures.map((_, dropped) =>
		shortened.filter(each => byImportance.indexOf(each) < figures.length - dropped));
	return [figures, ...fewer].find(some => fits(some)) ?? fewer.at(-1)!;
}

function figuresOf({progress, state, isSilent}: Props, now: number): Figure[] {
	const {step, plannedSteps, stepsPerSecond, secondsLeft, lastSignOfLifeAt, nextSaveAt, saveSeconds} = progress;
	const isGoing = state === 'training' || state === 'overdue';
	const figures: Array<Figure | false> = [
		step !== undefined && {
			line: 0,
			full: ['step', plannedSteps === undefined ? String(step) : `${step} of ${plannedSteps}`],
			short: ['step', [step, plannedSteps].filter(each => each !== undefined).join('/')],
			dropOrder: 0,
			style: {bold: true},
		},
		stepsPerSecond !== undefined && isGoing && {line: 0, full: ['', formatSpeed(stepsPerSecond)], dropOrder: 5},
		secondsLeft !== undefined && {line: 0, full: ['', `${formatDuration(secondsLeft)} left`], dropOrder: 3},
		lastSignOfLifeAt !== undefined && {
			line: 0,
			full: [state === 'finished' ? 'ended' : 'last sign of life', formatAgo(now - lastSignOfLifeAt)],
			short: [state === 'finished' ? 'ended' : 'alive', formatAgo(now - lastSignOfLifeAt).replace('just ', '')],
			dropOrder: 2,
			style: isSilent ? styles.bad : styles.plain,
		},
		riskFigure(progress),
		nextSaveAt !== undefined && isGoing && {
			line: 1,
			full: ['next save', state === 'overdue' ? 'overdue' : describeDue(nextSaveAt - now)],
			dropOrder: 4,
			style: state === 'overdue' ? styles.bad : styles.plain,
		},
		saveSeconds !== undefined && {line: 1, full: ['saves take', formatDuration(saveSeconds)], dropOrder: 6},
	];
	return figures.filter(figure => figure !== false);
}

function riskFigure({stepsAtRisk, secondsAtRisk}: RunProgress): Figure | false {
	const steps = stepsAtRisk === undefined ? undefined : plural(stepsAtRisk, 'step');
	const time = secondsAtRisk === undefined || stepsAtRisk === 0 ? undefined : formatDuration(secondsAtRisk);
	const parts = [steps, time].filter(part => part !== undefined);
	const label = 'at risk';
	return parts.length > 0 && {line: 1, full: [label, parts.join(', ')], short: [label, parts[0]!], dropOrder: 1};
}

// In minutes, since a countdown of seconds would redraw the screen every second.
function describeDue(milliseconds: number): string {
	// The screen's clock is rounded up, so it may be a whole tick ahead.
	if (milliseconds <= -clockMilliseconds) {
		return 'due';
	}

	return milliseconds < 60_000 ? 'within 1m' : `in ${formatAge(milliseconds)}`;
}
