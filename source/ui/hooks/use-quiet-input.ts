import {useLayoutEffect, useRef, useState} from 'react';
import {useServices} from './use-services.js';

// Longer than the gaps within a paste, and too short to keep a person waiting.
const quietMilliseconds = 100;

/**
Guards a question against input that was not meant for it, such as a paste in a terminal that does not mark pastes.

The question is to be shown once `isShown`, which waits for a pause in the input. Input counts as an answer only if
`isListening()`, which is true from the moment that the question has been painted.
*/
export function useQuietInput(): {isShown: boolean; isListening: () => boolean} {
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
