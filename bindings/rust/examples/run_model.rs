//! Runs a model whose one input is f32, on ones, and prints its outputs.

use ferrule::{Extent, Model, Options, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: run_model MODEL")?;
    let plan = Model::load(path, &Options::new())?.prepare(&Options::new())?;
    let declared = plan.inputs().first().and_then(|port| port.shape.as_ref()).ok_or("the input has no shape")?;
    let shape: Vec<_> = declared.iter().map(|extent| if let Extent::Fixed(n) = extent { *n } else { 1 }).collect();
    let ones = Tensor::from_vec(vec![1f32; shape.iter().product()], &shape)?;
    for (port, output) in plan.outputs().iter().zip(plan.state()?.run(&[ones])?) {
        println!("{}: {output:?}", port.name);
    }
    Ok(())
}
