import {Text} from 'ink';
import type {ReactNode} from 'react';
import type {RunSnapshot} from '../../watch/snapshot.js';
import {TextPage} from '../components/page.js';
import {Notes, Paragraph} from '../components/text.js';
import {useSnapshot} from '../hooks/snapshot.js';
import type {Binding} from '../input/keymap.js';
import type {Store} from '../store.js';
import {styles} from '../theme.js';

// For each run. Without a limit, one dead tensor would be listed for every later save.
const mostAnomalies = 10;

export function alertsKey(store: Store): Binding {
	return {
		keys: ['!'],
		help: 'every alert, in full',
		run() {
			store.open(<AlertsScreen/>);
		},
	};
}

function AlertsScreen(): ReactNode {
	const alerts = useSnapshot(snapshot => snapshot.alerts);
	const runs = useSnapshot(snapshot => snapshot.runs);
	const notes = runs.flatMap(({name, orderNote}) => orderNote === undefined ? [] : `${name}: ${orderNote}`);
	const anomalies = runs.flatMap(run => anomaliesOf(run, runs.length > 1 ? `${run.name}/` : ''));
	return (
		<TextPage title='alerts'>
			{alerts.length === 0 && <Text dimColor>There is no alert.</Text>}
			{alerts.map(({message}, index) => (
				<Paragraph key={index} bullet='▲' style={styles.bad}>{message}</Paragraph>
			))}
			<Notes variant='warning' messages={anomalies}/>
			<Notes variant='info' messages={notes}/>
		</TextPage>
	);
}

/** Anomalies raise no alert, but are listed so that "There is no alert" does not read as "all is well". */
function anomaliesOf({rows}: RunSnapshot, prefix: string): string[] {
	const newest = rows.filter(({anomaly}) => anomaly !== undefined).slice(0, mostAnomalies);
	return newest.map(({save, anomaly}) => `${prefix}${save.name}: ${anomaly}`);
}
