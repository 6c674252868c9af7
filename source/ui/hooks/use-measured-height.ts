import {type DOMElement, measureElement} from 'ink';
import {type RefObject, useLayoutEffect, useRef, useState} from 'react';
import {useLayout} from './use-layout.js';

export type BoxRef = RefObject<DOMElement | null>;

/** The height that flexbox has given the `Box` with this ref. Until that is known, it is `estimate`. */
export function useMeasuredHeight(estimate: number): [BoxRef, number] {
	const ref = useRef<DOMElement>(null);
	const [height, setHeight] = useState(estimate);
	// It measures after each render, so a resize must cause one.
	useLayout();
	useLayoutEffect(() => {
		if (ref.current) {
			setHeight(measureElement(ref.current).height);
		}
	});
	return [ref, height];
}
