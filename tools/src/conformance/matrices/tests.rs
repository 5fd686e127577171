use super::*;

#[test]
fn random_pipelines_give_their_results() {
    let fault = |seed| Some(format!("{seed}: {:#}", try_pipeline(seed, None).err()?));
    let faults: Vec<String> = (0..32).into_par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
