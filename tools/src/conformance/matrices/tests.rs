use super::*;

#[test]
fn random_pipelines_give_their_results() {
    let fault = |seed| Some(format!("{seed}: {:#}", try_pipeline(seed, None).err()?));
    let faults: Vec<String> = (0..32).into_par_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn pipelines_that_fit_only_with_a_wait_after_every_product_give_their_results() {
    [86, 165, 282].into_par_iter().for_each(|seed| try_pipeline(seed, None).unwrap());
}
