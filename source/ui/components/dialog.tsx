import {Box, Text} from 'ink';
import {type PropsWithChildren, type ReactNode, useLayoutEffect, useRef, useState} from 'react';
import {useScreen, useScreenState, useServices} from '../context.js';
import {useLayout} from '../hooks/layout.js';
import type {Binding} from '../input/keymap.js';
import {type TextStyle, styles} from '../theme.js';
import {Page} from './page.js';
import {ScrollView, useScroll} from './scroll-view.js';
import {Paragraph} from './text.js';

type Props = PropsWithChildren<{
	title: string;
	question: string;
	/** The label of the button that says yes. */
	action: string;
	/** The label of the button that says no. */
	dismissal?: string;
	/** A third answer, between no and yes. Its `key` chooses it at once. */
	alternative?: {label: string; key: string; run: () => void};
	onConfirm: () => void;
}>;

type Answer = {label: string; run?: () => void; style?: TextStyle};

/** Asks before something that is hard to undo. It starts on no, and ignores input from before it was drawn. */
export function Dialog(props: Props): ReactNode {
	const {title, question, action, dismissal = 'Cancel', alternative, onConfirm, children} = props;
	const {close} = useScreen();
	const {hasBorders} = useLayout();
	const {isShown, isListening} = useQuietInput();
	const [focus, setFocus] = useScreenState('focus', 0);
	const scroll = useScroll();
	const no: Answer = {label: dismissal};
	const yes: Answer = {label: action, run: onConfirm, style: styles.bad};
	const buttons: Answer[] = alternative ? [no, alternative, yes] : [no, yes];

	function answer({run}: Answer): void {
		close();
		run?.();
	}

	const answers: Binding[] = [
		{
			keys: ['left', 'right', 'tab', 'h', 'l'],
			help: 'choose',
			hint: 'choose',
			run(key) {
				const step = key === 'left' || key === 'h' ? buttons.length - 1 : 1;
				setFocus((focus + step) % buttons.length);
			},
		},
		{
			keys: ['enter'],
			help: 'answer',
			hint: buttons[focus]!.label.toLowerCase(),
			run() {
				answer(buttons[focus]!);
			},
		},
		{
			keys: ['y', 'n'],
			help: 'answer yes or no',
			hint: action.toLowerCase(),
			run(key) {
				answer(key === 'y' ? yes : no);
			},
		},
		...alternative
			? [{
				keys: [alternative.key],
				help: alternative.label.toLowerCase(),
				hint: alternative.label.toLowerCase(),
				run() {
					answer(alternative);
				},
			}]
			: [],
	];
	const guarded = answers.map((binding): Binding => ({
		...binding,
		run(key) {
			if (isListening()) {
				binding.run(key);
			}
		},
	}));

	if (!isShown) {
		return <Page isDialog title={title}/>;
	}

	return (
		<Page isDialog title={title} corner={scroll.position} keymap={[...guarded, ...scroll.keymap]} mouse={scroll}>
			<Paragraph style={{bold: true}}>{question}</Paragraph>
			<Box flexShrink={0} flexWrap='wrap' columnGap={2} marginY={hasBorders ? 1 : 0}>
				{buttons.map(({label, style}, index) => (
					<Button key={label} label={label} isFocused={index === focus} style={style}/>
				))}
			</Box>
			<ScrollView scroll={scroll}>{children}</ScrollView>
		</Page>
	);
}

function Button({label, isFocused, style}: {label: string; isFocused: boolean; style?: TextStyle}): ReactNode {
	return <Text inverse={isFocused} {...style}>{isFocused ? '▸' : ' '} {label} </Text>;
}

// Longer than the gaps within a paste, and too short to keep a person waiting.
const quietMilliseconds = 100;

/**
Guards a question against input that was not meant for it, such as a paste in a terminal that does not mark pastes.

`isShown` turns true after a pause in the input, and `isListening()` once the question has been painted. Only then
does a key count as an answer.
*/
function useQuietInput(): {isShown: boolean; isListening: () => boolean} {
	const {input} = useServices();
	const [isShown, setIsShown] = useState(false);
	const isListening = useRef(false);

	useLayoutEffect(() => {
		const isQuiet = (): boolean => input.millisecondsSinceInput >= quietMilliseconds;
		if (!isShown) {
			const timer = setInterval(() => {
				setIsShown(isQuiet());
			}, quietMilliseconds / 5);
			return () => {
				clearInterval(timer);
			};
		}

		// The frame is painted in this same phase of the event loop, after any input that was waiting has been read.
		const afterPaint = setImmediate(() => {
			isListening.current = isQuiet();
			setIsShown(isListening.current);
		});
		return () => {
			clearImmediate(afterPaint);
		};
	}, [input, isShown]);

	return {isShown, isListening: () => isListening.current};
}
