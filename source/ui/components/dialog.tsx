import {Box, Text} from 'ink';
import type {PropsWithChildren, ReactNode} from 'react';
import {useLayout} from '../hooks/use-layout.js';
import {useQuietInput} from '../hooks/use-quiet-input.js';
import {useScreen, useScreenState} from '../hooks/use-screen.js';
import {useScroll} from '../hooks/use-scroll.js';
import type {Binding} from '../keymap.js';
import {type TextStyle, styles} from '../theme.js';
import {Paragraph} from './note.js';
import {Page} from './page.js';
import {ScrollView} from './scroll-view.js';

type Props = PropsWithChildren<{
	title: string;
	question: string;
	/** The label of the button that says yes. */
	action: string;
	onConfirm: () => void;
}>;

/** Asks before something that is hard to undo. It starts on Cancel, and ignores input from before it was drawn. */
export function Dialog({title, question, action, onConfirm, children}: Props): ReactNode {
	const {close} = useScreen();
	const {hasBorders} = useLayout();
	const {isShown, isListening} = useQuietInput();
	const [isOnAction, setIsOnAction] = useScreenState('isOnAction', false);
	const scroll = useScroll();

	function answer(isYes: boolean): void {
		close();
		if (isYes) {
			onConfirm();
		}
	}

	const answers: Binding[] = [
		{
			keys: ['left', 'right', 'tab', 'h', 'l'],
			help: 'choose',
			hint: 'choose',
			run() {
				setIsOnAction(!isOnAction);
			},
		},
		{
			keys: ['enter'],
			help: 'answer',
			hint: isOnAction ? action.toLowerCase() : 'cancel',
			run() {
				answer(isOnAction);
			},
		},
		{
			keys: ['y', 'n'],
			help: 'answer yes or no',
			hint: action.toLowerCase(),
			run(key) {
				answer(key === 'y');
			},
		},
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
		return <Page isDialog title={title} keymap={[]}/>;
	}

	return (
		<Page isDialog title={title} corner={scroll.position} keymap={[...guarded, ...scroll.keymap]} mouse={scroll}>
			<Paragraph style={{bold: true}}>{question}</Paragraph>
			<Box flexShrink={0} columnGap={2} marginY={hasBorders ? 1 : 0}>
				<Button label='Cancel' isFocused={!isOnAction}/>
				<Button label={action} isFocused={isOnAction} style={styles.bad}/>
			</Box>
			<ScrollView scroll={scroll}>{children}</ScrollView>
		</Page>
	);
}

function Button({label, isFocused, style}: {label: string; isFocused: boolean; style?: TextStyle}): ReactNode {
	return <Text inverse={isFocused} {...style}>{isFocused ? '▸' : ' '} {label} </Text>;
}
