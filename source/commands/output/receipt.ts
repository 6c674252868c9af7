import type {Conversion} from '../../operations/conversion.js';
import type {Receipt} from '../../operations/reshard.js';
import {columns} from './print.js';

export function describeReceipt({details}: Conversion): string[] {
	const {components, notes} = details as Receipt;
	return [...columns(Object.entries(components).map(([component, fate]) => ['', component, fate])), ...notes];
}
